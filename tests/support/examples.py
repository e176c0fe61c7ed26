"""Takes examples out of the docs, and runs them against a test's deployment."""

import json
import re

from tests.support.programs import program, run


def code_blocks(page, language, heading=None):
    """The code blocks of a page, or of one of its sections."""
    text = page.read_text()
    if heading:
        text = re.split(r"^## ", text.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def values(output):
    """The JSON values that commands printed one after another."""
    decoder, found, output = json.JSONDecoder(), [], output.strip()
    while output:
        value, end = decoder.raw_decode(output)
        found.append(value)
        output = output[end:].lstrip()
    return found


def localised(example, deployment):
    """With this deployment's broker, topics and newest worker in place of the default ones."""
    if deployment.workers:
        example = example.replace("127.0.0.1:8080", deployment.workers[-1].url.removeprefix("http://"))
    return example.replace("127.0.0.1:9092", deployment.brokers).replace("-t freshrecall.", f"-t {deployment.prefix}.")


def run_script(deployment, folder, script, status=0):
    """Runs a shell script from the docs in a folder, and gives its output."""
    for name in ("bash", "curl", "jq", "kcat"):
        program(name)
    env = {"FRESHRECALL_BROKERS": deployment.brokers, "FRESHRECALL_PREFIX": deployment.prefix}
    result = run("bash", "-euo", "pipefail", "-c", localised(script, deployment), env=env, cwd=folder)
    assert result.returncode == status, f"{script}\n{result.stdout[-2000:]}\n{result.stderr}"
    return result.stdout
