"""The servers and layouts that users have, beyond one primary and one replica on a SuperServer."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab.accounts import TESTER, Account, unprivileged_account
from lab.cascade import Cascade
from lab.classic import ClassicServer
from lab.lab import Lab
from lab.providers import Provider, local_provider
from lab.server import Server, build_template, clone_template
from lab.standby import Standby
from lab.two_primaries import TwoPrimaries

FIRST_SEQUENCE = 2
"""The replication sequence of a set-up's new replica."""


@dataclass(frozen=True)
class Setup:
    engine: str
    release: str | None = None
    """The release of the server program, where it matters."""
    layout: type[Lab] = Lab
    server: type[Server] = Server
    account: Account = TESTER


SETUPS = {
    "4.0.7": Setup("4.0", "4.0.7"),
    "classic-4.0": Setup("4.0", server=ClassicServer),
    "classic-5.0": Setup("5.0", server=ClassicServer),
    "unprivileged": Setup("5.0", account=unprivileged_account()),
    "two-primaries": Setup("5.0", layout=TwoPrimaries),
    "standby": Setup("5.0", layout=Standby),
    "cascade-4.0": Setup("4.0", "4.0.7", layout=Cascade),
    "cascade-5.0": Setup("5.0", "4.0.7", layout=Cascade),
}
LOOPS = {"loop-4.0.5": Setup("4.0", "4.0.5"), "loop-4.0.7": Setup("5.0", "4.0.7")}
"""One set-up for each apply loop. With a Firebird 5 installation, the second runs that server's loop."""


class SetupFactory:
    """Opens labs. Those with the same programs share a template."""

    def __init__(self, folder: Path) -> None:
        self._private = folder
        self._public: Path | None = None
        self._templates: dict[tuple, tuple[Provider, Path]] = {}

    @contextmanager
    def open(self, name: str) -> Iterator[Lab]:
        setup = (SETUPS | LOOPS)[name]
        provider, template = self._template(setup)
        root = self._new_folder(setup, "lab")
        clone_template(template, root)
        with provider.port() as port:
            lab = setup.layout(setup.engine, setup.server(provider, root, port, setup.account), FIRST_SEQUENCE)
            try:
                yield lab
            finally:
                lab.close()
                shutil.rmtree(root / "lock")

    def close(self) -> None:
        if self._public:
            shutil.rmtree(self._public)

    def _template(self, setup: Setup) -> tuple[Provider, Path]:
        key = (setup.engine, setup.release, setup.account)
        if key not in self._templates:
            provider = local_provider(setup.engine, setup.release)
            if setup.account != TESTER:
                provider = provider.public(self._new_folder(setup, "programs"))
            template = self._new_folder(setup, "template")
            build_template(provider, template)
            self._templates[key] = (provider, template)
        return self._templates[key]

    def _new_folder(self, setup: Setup, prefix: str) -> Path:
        """Another account cannot enter pytest's temporary folder, so its files lie in one that it can."""
        if setup.account == TESTER:
            return Path(tempfile.mkdtemp(prefix=prefix, dir=self._private))
        if self._public is None:
            self._public = Path(tempfile.mkdtemp(prefix="fbreplay-lab-"))
            self._public.chmod(0o755)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self._public))
        folder.chmod(0o755)
        return folder
