"""A notification server on which each notification is clicked at once.

~/server.json gives its name, and the action that a click fires: a key, or "first". Afterwards it is dismissed.
"""

import json
import time
from pathlib import Path

from jeepney import DBusAddress, HeaderFields, MessageType, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

NAME: str = "org.freedesktop.Notifications"
OWN: DBusAddress = DBusAddress("/org/freedesktop/Notifications", interface=NAME)
DISMISSED: int = 2

bus = open_dbus_connection()
bus.send_and_get_reply(message_bus.RequestName(NAME))
number: int = 0
while True:
    call = bus.receive()
    if call.header.message_type != MessageType.method_call:
        continue
    settings: dict[str, str] = json.loads((Path.home() / "server.json").read_text())
    method: str = call.header.fields[HeaderFields.member]
    if method == "GetServerInformation":
        bus.send(new_method_return(call, "ssss", (settings["name"], "", "", "1.2")))
    elif method == "GetCapabilities":
        bus.send(new_method_return(call, "as", (["actions", "body"],)))
    elif method == "Notify":
        number += 1
        bus.send(new_method_return(call, "u", (number,)))
        if actions := call.body[5]:
            # Later than an Allow that is too hasty to count.
            time.sleep(1)
            key: str = actions[0] if settings["action"] == "first" else settings["action"]
            bus.send(new_signal(OWN, "ActionInvoked", "us", (number, key)))
            bus.send(new_signal(OWN, "NotificationClosed", "uu", (number, DISMISSED)))
    else:
        bus.send(new_method_return(call))
