"""The CI files that `init --ci` writes."""

import json
from importlib.metadata import distribution

from pytest_geode._commands.setup.starter import shipped
from pytest_geode._models.endpoint import key_variables
from pytest_geode._project.config import ModelSettings, Settings

PATHS = {"github": ".github/workflows/geode.yml", "gitlab": ".gitlab/geode.yml"}
_SECRET = "          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"


def ci_files(service: str, settings: Settings) -> dict[str, bytes]:
    models = [model for _, model in settings.models if isinstance(model, ModelSettings)]
    keys = dict.fromkeys(name for model in models for name in key_variables(model)[:1])
    secrets = "".join(_SECRET.replace("OPENAI_API_KEY", name) for name in keys)
    text = shipped(f"examples/ci/{service}.yml").read_text(encoding="utf-8")
    text = text.replace(f"        env:\n{_SECRET}", secrets and f"        env:\n{secrets}")
    text = text.replace("evals/", f"{settings.evals}/")
    extras = ["local"] * any(model.api == "local" for model in models)
    extras += ["petri"] * (settings.engine == "petri")
    return {
        PATHS[service]: text.encode(),
        f"{settings.evals}/requirements.txt": _requirements(extras).encode(),
    }


def _requirements(extras: list[str]) -> str:
    """A pin of this very installation, by the address that it came from if it had one."""
    package = distribution("pytest-geode")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    source = f" @ {origin['url']}" if origin else f"=={package.version}"
    if vcs := origin.get("vcs_info"):
        source = f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    name = f"pytest-geode[{','.join(extras)}]" if extras else "pytest-geode"
    return f"# What CI installs to run the gate. Add what your agent needs.\n{name}{source}\n"
