"""What an empty live page says about how to send events."""

import json
import shlex

from rocstream.commands.fields import event_fields
from rocstream.commands.options import Settings
from rocstream.outputs.wording import list_text


def how_to_send(settings: Settings, needs_token: bool) -> str:
    """A sentence and, if one can be made, a command on the next line.

    The page puts its own address in place of ``{here}``.
    """
    fields = event_fields(settings)
    label = fields.classes[0] if fields.classes else fields.pos_label or 1
    in_one_field = fields.classes and len(fields.scores) == 1
    score = [round(1 / len(fields.classes), 3)] * len(fields.classes) if in_one_field else 0.93
    event: dict[str, object] = dict.fromkeys(fields.scores, score) | {fields.label: label}
    event |= dict.fromkeys(filter(None, [fields.id, *fields.by, *fields.by_each]), "example")
    event |= dict.fromkeys(filter(None, [fields.weight]), 1)
    with_fields = f"with the fields {list_text(event)}"
    if settings.kafka and not settings.topic:
        return f"Start rocstream reduce, which writes to the topic {settings.summary_topic}."
    if settings.kafka:
        return f"Produce events to the topic {list_text(settings.topic)}, {with_fields}."
    sentence = f"Post events to /events as JSON, {with_fields}."
    if not all(name.isidentifier() for name in event):  # it is a path into a larger message
        return sentence
    token = ' -H "Authorization: Bearer $ROCSTREAM_TOKEN"' * needs_token
    return f"{sentence}\ncurl{token} -d {shlex.quote(json.dumps(event))} {{here}}events"
