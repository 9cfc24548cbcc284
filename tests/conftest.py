"""The `lab` fixtures. FBREPLAY_TEST_SERVER chooses where their servers come from."""

import functools
import os
import shutil
from contextlib import closing, contextmanager

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("lab", "faults.harness", "windows.wine")

from fbreplay.engine import client  # noqa: E402
from lab import Lab  # noqa: E402
from lab.containers import COMPOSE_FILE, Container, compose_variables  # noqa: E402
from lab.providers import local_provider  # noqa: E402
from lab.server import Server, build_template, clone_template  # noqa: E402
from lab.setups import LOOPS, SETUPS, SetupFactory  # noqa: E402

ENGINES = ("4.0", "5.0")
Lab.may_fork = True

settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses a server, Wine or Java takes much time, so `scripts/test --fast` leaves it out."""
    for item in items:
        if {"provider_for", "open_setup", "windows", "postgresql_server", "kafka", "debezium"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def docker_compose_file(tmp_path_factory):
    """pytest-docker asks for this before it starts the containers, and lets go of it after it has removed them."""
    with compose_variables(tmp_path_factory.getbasetemp()):
        yield str(COMPOSE_FILE)


@pytest.fixture(scope="session")
def provider_for(request):
    choice = os.environ.get("FBREPLAY_TEST_SERVER", "local")
    if choice == "local":
        return local_provider
    if choice == "docker":
        request.getfixturevalue("docker_services")
        return functools.partial(Container, request.getfixturevalue("docker_compose_project_name"))
    raise pytest.UsageError(f"FBREPLAY_TEST_SERVER is {choice!r}; it must be local or docker")


@pytest.fixture(scope="session")
def open_lab(provider_for, tmp_path_factory):
    client.load()

    @functools.cache
    def prepared(engine):
        provider, template = provider_for(engine), tmp_path_factory.mktemp("template")
        build_template(provider, template)
        return provider, template

    @contextmanager
    def opened(engine, kind=Lab):
        provider, template = prepared(engine)
        root = tmp_path_factory.mktemp("lab")
        clone_template(template, root)
        with provider.port() as port:
            lab = kind(engine, Server(provider, root, port))
            try:
                yield lab
            finally:
                lab.close()
                shutil.rmtree(root / "lock")

    return opened


@pytest.fixture(scope="session")
def open_setup(tmp_path_factory):
    """Opens the lab of a name in `lab.setups.SETUPS`, as a context manager."""
    client.load()
    with closing(SetupFactory(tmp_path_factory.mktemp("setups"))) as factory:
        yield factory.open


@pytest.fixture(params=SETUPS)
def setup_lab(request, open_setup):
    """Each set-up in turn. For some: `@pytest.mark.parametrize("setup_lab", ["standby"], indirect=True)`."""
    with open_setup(request.param) as lab:
        yield lab


@pytest.fixture(params=LOOPS)
def each_loop(request, open_setup):
    """The servers' loops differ in what they do when a replica's sequence has changed."""
    with open_setup(request.param) as lab:
        yield lab


@pytest.fixture
def new_loop(open_setup):
    with open_setup("loop-4.0.7") as lab:
        yield lab


@pytest.fixture
def old_loop(open_setup):
    with open_setup("loop-4.0.5") as lab:
        yield lab


@pytest.fixture(params=ENGINES)
def lab(request, open_lab):
    with open_lab(request.param) as lab:
        yield lab


@pytest.fixture
def lab4(open_lab):
    with open_lab("4.0") as lab:
        yield lab


@pytest.fixture
def lab5(open_lab):
    with open_lab("5.0") as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of the server's logs under a failed test."""
    report = yield
    if report.when == "call" and report.failed:
        for lab in (value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Lab)):
            for log in sorted(lab.root.glob("*.log")):
                report.sections.append((str(log), log.read_text(errors="replace")[-2000:]))
    return report
