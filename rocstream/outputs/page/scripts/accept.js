// Accepting a change as the new normal, which resets what some series take for usual.

function askToAccept({ names, series }, onAccepted) {
  const dialog = byId("accept");
  const [subject, label, token, problem, confirm] = dialog.querySelectorAll("b, label, input, .problem, [value=accept]");

  async function reset(scope) {
    const headers = token.value ? { Authorization: `Bearer ${token.value.trim()}` } : {};
    const reply = await fetch(`reference/reset?${new URLSearchParams(scope)}`, { method: "POST", headers });
    if (reply.ok) return;
    if (reply.status !== 401) throw new Error((await reply.json()).error);
    label.hidden = false;
    token.focus();
    throw new Error(token.value ? "that is not the token" : "this service needs its token (ROCSTREAM_TOKEN)");
  }

  confirm.onclick = async (event) => {
    event.preventDefault();
    try {
      for (const scope of series) await reset(scope);
      dialog.close();
      onAccepted();
    } catch (error) {
      fill(problem, `It was not accepted: ${error.message}.`);
    }
  };
  fill(subject, names);
  fill(problem);
  dialog.showModal();
}
