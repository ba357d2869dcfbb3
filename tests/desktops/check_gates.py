"""Prompts that involve no key: hosts, links and the clipboard."""

import hashlib

from reading import assert_names, assert_readable
from user import User
from waiting import wait_for
from world import World, accepts_connections


def check_a_burst_of_hosts_is_one_prompt(world: World, user: User) -> None:
    hosts = [f"host{number}.example.test" for number in (21, 22, 23)]
    world.on_host("mkdir -p site && echo reached >site/index.html && exec in-peer python3 -m http.server -d site 80")
    wait_for("the web server", lambda: accepts_connections(hosts[0], 80))

    downloads = world.in_box(" ".join(f"curl -sS http://{host}/ &" for host in hosts) + " wait", "installer")
    prompt = user.read("installer: connect to 3 hosts", "hosts")
    assert "reached" not in downloads.output(), "a host was reached before the answer"
    user.click(prompt, "Allow once")
    assert downloads.succeeds().count("reached") == len(hosts), downloads.output()
    assert set(prompt.buttons) == {"Deny all", "Allow once", "One by one"}, prompt
    assert_names([prompt], hosts)
    assert_readable(prompt)


def check_a_link_opens_only_by_the_button(world: World, user: User) -> None:
    link = "https://www.example.test/login/device?user_code=ABCD-1234&scope=repo"
    opened = world.session.home / "opened"
    opening = world.in_box(f"xdg-open '{link}'")
    prompt = user.read("myproj: open a link", "link")
    assert not opened.exists(), "the link was opened before the answer"
    user.click(prompt, "Allow once")
    opening.succeeds()
    wait_for("the link to be opened", lambda: opened.exists() and opened.read_text().strip() == link)
    assert_names([prompt], ["www.example.test"])
    assert_readable(prompt)


def check_a_paste(world: World, user: User) -> None:
    image = world.session.home / "copied.png"
    user.desktop.screen.save(image)
    world.on_host(f"wl-copy --type image/png <{image}").succeeds()

    paste = world.in_box("wl-paste --type image/png | sha256sum")
    prompt = user.read("myproj: paste your clipboard's image", "paste")
    user.click(prompt, "Allow once")
    assert hashlib.sha256(image.read_bytes()).hexdigest() in paste.succeeds(), paste.output()
    assert_readable(prompt)
