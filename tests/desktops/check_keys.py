"""The other uses of a key: fetches, logins and signatures."""

from reading import assert_names, assert_readable
from repository import Repository
from user import User
from waiting import wait_for
from world import SERVER, Job, World


def check_a_fetch(world: World, user: User) -> None:
    repository = Repository(world, "acme/billing")
    repository.add_on_server("main")
    fetch = repository.git(f"fetch {repository.url} main:fetched")
    prompt = user.read("myproj: fetch", "fetch")
    user.click(prompt, "Allow once")
    fetch.succeeds()
    assert_names([prompt], ["acme/billing"])
    assert_readable(prompt)


def check_a_login(world: World, user: User) -> None:
    login = world.on_terminal_of_box(f"ssh -o BatchMode=yes git@{SERVER} true")
    prompt = user.read(f"myproj: log in to {SERVER}", "login")
    wait_for("the terminal to be told", lambda: "waiting for approval" in login.output().lower())
    user.click(prompt, "Allow once")
    login.succeeds()
    assert_readable(prompt)


def sign(world: World, key: str) -> Job:
    public_key = world.on_host(f"litterbox keys print {key}").succeeds().strip()
    return world.in_box(f"echo '{public_key}' >~/key.pub && echo text | ssh-keygen -Y sign -n git -f ~/key.pub")


def check_a_signature(world: World, user: User) -> None:
    signing = sign(world, "work")
    prompt = user.read("myproj: sign", "signature")
    user.click(prompt, "Allow once")
    assert "BEGIN SSH SIGNATURE" in signing.succeeds()
    assert_readable(prompt)
