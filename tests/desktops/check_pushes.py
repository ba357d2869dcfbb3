"""Pushes to a real sshd."""

from reading import assert_names, assert_readable, visible_text
from repository import Repository
from user import User
from waiting import wait_for
from world import BOXES, World


def check_a_denied_push_lands_nothing(world: World, user: User) -> None:
    repository = Repository(world, "acme/denied")
    push = repository.push(["main"])
    user.click(user.read("myproj: push"), "Deny")
    push.fails()
    repository.assert_landed([])


def check_an_allowed_push_lands(world: World, user: User) -> None:
    repository = Repository(world, "acme/webshop")
    branches = ["main", "fix-checkout-total"]
    push = repository.push(branches)
    prompt = user.read("myproj: push 2 branches", "push")
    repository.assert_landed([])
    user.click(prompt, "Allow once")
    push.succeeds()
    repository.assert_landed(branches)
    assert set(prompt.buttons) == {"Deny", "Allow once", "Allow for 15 minutes"}, prompt
    assert_names([prompt], ["acme/webshop", *branches])
    assert_readable(prompt)


def check_a_long_push_is_allowed_on_its_last_page(world: World, user: User) -> None:
    repository = Repository(world, "some-organisation/a-rather-long-repository-name")
    repository.add_on_server("retired")
    branches = [f"feature/PROJ-{1200 + number}-fix-the-flaky-payment-test" for number in range(10)]
    push = repository.push(branches, deleting=["retired"])
    pages = user.read_pages("myproj: delete 1 branch, push 10 branches", "long-push")
    assert list(repository.on_server()) == ["retired"], "the push landed before its last page was allowed"
    user.click(pages[-1], "Allow once")
    push.succeeds()
    repository.assert_landed(branches)

    assert len(pages) > 1, f"the push was not paged: {pages}"
    for number, page in enumerate(pages, start=1):
        assert page.title.endswith(f"({number}/{len(pages)})"), page
    for page in pages[:-1]:
        assert set(page.buttons) == {"Deny", "Next page"}, page
    assert_names(pages, ["retired", *branches])
    text = visible_text(*pages)
    assert text.index("retired") < text.index("feature/"), f"the deletion is not first: {text}"
    assert_readable(*pages)


def push_and_read(world: World, user: User, name: str, branches: list[str]) -> None:
    repository = Repository(world, f"acme/{name}")
    push = repository.push(branches)
    pages = user.read_pages("myproj: push", f"push-{name}")
    user.click(pages[-1], "Allow once")
    push.succeeds()
    repository.assert_landed(branches)
    assert_readable(*pages)


def check_a_push_of_wide_letters_is_not_cut_off(world: World, user: User) -> None:
    # Just over half a line wastes the most room, and the last has nowhere to wrap.
    push_and_read(world, user, "wide", [f"{'W' * 19}{number}" for number in range(7)] + ["W" * 120])


def check_a_push_of_cjk_names_is_not_cut_off(world: World, user: User) -> None:
    push_and_read(world, user, "cjk", [f"{'修复支付页面' * 5}{number}" for number in range(4)])


def check_a_push_of_digraphs_is_not_cut_off(world: World, user: User) -> None:
    # One character that is as wide as two capitals.
    push_and_read(world, user, "digraphs", [f"{'Ǆ' * 13}{number}" for number in range(8)])


def check_a_push_of_names_like_links_has_no_link(world: World, user: User) -> None:
    push_and_read(world, user, "links", ["www.example.test", "example.test/login", "me@example.test"])


def check_two_boxes_push_in_turn(world: World, user: User) -> None:
    repositories = {box: Repository(world, f"acme/{box}-turn", box) for box in BOXES}
    pushes = {box: repository.push(["main"]) for box, repository in repositories.items()}
    wait_for("both requests", lambda: len(world.pending()) == 2)

    prompt = user.read("", "two-boxes")
    first, second = BOXES if prompt.title.startswith(f"{BOXES[0]}:") else reversed(BOXES)
    assert user.desktop.notification_count() == 1, "both prompts were sent at once"
    user.click(prompt, "Allow once")
    pushes[first].succeeds()
    assert pushes[second].is_running(), f"one click answered both: {pushes[second].output()}"

    user.click(user.read(f"{second}: push"), "Deny")
    pushes[second].fails()
    repositories[first].assert_landed(["main"])
    repositories[second].assert_landed([])
