// Accepting a change as the new normal, which resets what a series takes for usual.

function askToAccept(series, onAccepted) {
  const dialog = byId("accept");
  const [name, label, token, problem, confirm] = dialog.querySelectorAll("b, label, input, .problem, [value=accept]");
  fill(name, series.model);
  fill(problem);
  confirm.onclick = async (event) => {
    event.preventDefault();
    const headers = token.value ? { Authorization: `Bearer ${token.value.trim()}` } : {};
    try {
      const reply = await fetch(`reference/reset?${new URLSearchParams(series)}`, { method: "POST", headers });
      if (reply.ok) {
        dialog.close();
        return onAccepted();
      }
      if (reply.status !== 401) throw new Error((await reply.json()).error);
      fill(problem, token.value ? "That is not the token." : "This service needs its token (ROCSTREAM_TOKEN).");
      label.hidden = false;
      token.focus();
    } catch (error) {
      fill(problem, `It was not accepted: ${error.message}`);
    }
  };
  dialog.showModal();
}
