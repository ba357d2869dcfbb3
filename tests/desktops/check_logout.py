"""A key with a passphrase, from its dialog to the end of the session."""

from check_keys import sign
from user import READING_SECONDS, User
from waiting import wait_for
from world import PASSPHRASE, World


def asks_with_a_locked_key(world: World) -> bool:
    signing = sign(world, "personal")
    [request] = wait_for("the request", world.pending)
    world.on_host(f"litterbox deny {request['id']}").succeeds()
    signing.fails()
    return bool(request["locked_key"])


def check_a_passphrase_unlocks_a_key_until_logout(world: World, user: User) -> None:
    world.on_host("litterbox keys attach personal myproj").succeeds()
    signing = sign(world, "personal")
    user.click(user.read("myproj: sign", "signature-locked"), "Allow once")
    wait_for("the passphrase dialog", user.desktop.asks_for_passphrase)
    user.desktop.screen.idle(READING_SECONDS)
    user.record("passphrase")
    user.desktop.screen.type_line(PASSPHRASE)
    assert "BEGIN SSH SIGNATURE" in signing.succeeds()
    assert not asks_with_a_locked_key(world), "the key did not stay unlocked"

    user.desktop.session.end()
    wait_for("the key to lock", lambda: asks_with_a_locked_key(world))
