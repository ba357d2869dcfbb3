"""A repository on the git server, and a box's work for it."""

import shlex
from collections.abc import Sequence

from world import SERVER, Job, World


class Repository:
    def __init__(self, world: World, path: str, box: str = "myproj") -> None:
        self.world = world
        self.box = box
        self.url = f"git@{SERVER}:{path}.git"
        self.path = path
        self.bare = f"server/{path}.git"
        world.on_host(f"git init -q --bare {self.bare}").succeeds()
        world.in_box(f"git init -q ~/{path} && git -C ~/{path} commit -q --allow-empty -m first", box).succeeds()
        self.commit = self.git("rev-parse HEAD").succeeds().strip()

    def git(self, arguments: str) -> Job:
        return self.world.in_box(f"git -C ~/{self.path} {arguments}", self.box)

    def push(self, branches: Sequence[str], deleting: Sequence[str] = ()) -> Job:
        refspecs = [f"HEAD:refs/heads/{name}" for name in branches] + [f":refs/heads/{name}" for name in deleting]
        return self.git(shlex.join(["push", self.url, *refspecs]))

    def add_on_server(self, branch: str) -> None:
        commit = "$(git commit-tree -m old $(git mktree </dev/null))"
        self.world.on_host(f"cd {self.bare} && git update-ref refs/heads/{branch} {commit}").succeeds()

    def on_server(self) -> dict[str, str]:
        """Each branch's commit."""
        listing = f"git -C {self.bare} for-each-ref --format='%(refname:lstrip=2) %(objectname)'"
        return dict(line.split() for line in self.world.on_host(listing).succeeds().splitlines())

    def assert_landed(self, branches: Sequence[str]) -> None:
        found = self.on_server()
        assert found == dict.fromkeys(branches, self.commit), f"the server has {found}"
