import json
import os
import random
import subprocess

import pytest

from benthic.base.errors import BenthicError
from benthic.managed.node import modules
from benthic.managed.node.declarations import load_typescript
from benthic.managed.node.exchange import camel, snake
from managed_deepagents import define_identity, providers
from managed_deepagents.connectors import langsmith
from support.dcode import write
from support.managed import build_typescript
from support.mda import MDA, make_project, needs_node

IMPORTS = 'import * as m from "managed-deepagents"; import { z } from "zod";\n'


def agent(fields="", before=""):
    return f"{IMPORTS}{before}export const agent = m.defineDeepAgent({{ {fields} }});\n"


def exporting(name, value):
    return f"{IMPORTS}export const {name} = m.{value};\n"


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve() / "shop"


@needs_node
def test_each_declaration_comes_out_as_it_would_in_python(root):
    files = {
        # With no "type": "module", as files from a Windows editor, and with a key that is read on loading.
        "package.json": '\ufeff{"dependencies": {"managed-deepagents": "dev"}, "scripts": {"prepare": "x"}}',
        ".env": "SHOP=bikes\r\n",
        "agent.tsx": "\ufeff" + agent('name: process.env.SHOP, model: "cohere:qwen"').replace("\n", "\r\n"),
        "agent.py": "raise SystemExit",
        "identity.ts": exporting(
            "identity",
            """defineIdentity.preset("private-assistant", { ingress: { http: {
                mode: "validated_token",
                providers: [
                    { ...m.providers.cognito({ userPoolId: "p", region: "r" }), id: "staff" },
                    m.providers.supabase({ introspect: true, regions: { euWest: { projectRef: "a" } } }),
                    m.providers.guest({ actorPrefix: "g-" }),
                ],
            } } })""",
        ),
        "sandbox/index.ts": exporting(
            "sandbox", "defineSandbox(class DaytonaSandbox {}, { idleTtlSeconds: 60 })"
        ),
        "connectors/mcp.ts": exporting(
            "connector",
            """defineMcpServers({ mcpServers: { myDocs: {
                transport: "http", url: "http://a.test", headers: { apiKey: "k" }, automaticSSEFallback: true,
            } } })""",
        ),
        "connectors/langsmith.ts": exporting(
            "connector",
            'langsmith.connector(m.langsmith.chatFeedback({ dataset: "d" }), m.langsmith.traceViewer())',
        ),
        "connectors/_helper.ts": "",
        "connectors/mcp.test.ts": "",
        "schedules/stock.ts": """
            import { defineSchedule as every } from "managed-deepagents";
            import "./would-fail-if-run";
            const HOUR = 8, BASE = { timezone: "Asia/Tokyo" } as const;
            const made = every({ ...BASE, cron: `0 ${HOUR} * * *`, input: { myKey: [-1, null, ...[true]] } });
            export { made as schedule };
        """,
    }
    out = build_typescript(root, files)
    app, [cron] = (json.loads((out / name).read_text()) for name in ("langgraph.json", "crons.json"))
    assert list(app["graphs"]) == ["bikes"] and "auth" in app
    assert (cron["schedule"], cron["timezone"]) == ("0 8 * * *", "Asia/Tokyo")
    assert cron["input"] == {"myKey": [-1, None, True]}
    assert all(
        each in (out / "pyproject.toml").read_text() for each in ("langchain-cohere", "benthic[daytona]")
    )
    [(name, wanted)] = (manifest := json.loads((out / "package.json").read_text()))["dependencies"].items()
    assert (out / wanted.removeprefix("file:")).read_bytes() == modules.pack_tarball()
    assert name == "managed-deepagents" and "scripts" not in manifest

    declared = load_typescript(out, None, os.environ)
    declared.close()
    listed = [
        providers.cognito(user_pool_id="p", region="r") | {"id": "staff"},
        providers.supabase(introspect=True, regions={"euWest": {"project_ref": "a"}}),
        providers.guest(actor_prefix="g-"),
    ]
    ingress = {"http": {"mode": "validated_token", "providers": listed}}
    assert declared.identity == define_identity.preset("private-assistant", {"ingress": ingress}).config
    assert (declared.sandbox.vendor, declared.sandbox.options["idle_ttl_seconds"]) == ("daytona", 60)
    assert declared.connectors["connectors/langsmith.ts"] == langsmith.connector(
        langsmith.chat_feedback(dataset="d"), langsmith.trace_viewer()
    )
    server = declared.connectors["connectors/mcp.ts"].config["mcp_servers"]["myDocs"]
    assert (server["headers"], server["automatic_sse_fallback"]) == ({"apiKey": "k"}, True)


REDUCER = 'import { withLangGraph } from "@langchain/langgraph/zod";\n'
MISTAKES = {
    "agent.ts:2: systemPrompt is managed by the runtime and can't be set here.": {
        "agent.ts": agent('systemPrompt: "Hi"')
    },
    "agent.ts:2: defineDeepAgent has no field 'interuptOn'. Did you mean 'interruptOn'?": {
        "agent.ts": agent("interuptOn: {}")
    },
    "agent.ts:2: interruptOn['send_mail'].allowedDecisions is 'aprove'": {
        "agent.ts": agent('interruptOn: { send_mail: { allowedDecisions: ["aprove"] } }')
    },
    "agent.ts:2: cache can't be set in TypeScript": {"agent.ts": agent("cache: new Map()")},
    "agent.ts:2: metadata.at is a Date": {"agent.ts": agent("metadata: { at: new Date() }")},
    "agent.ts:2: subagents[0].tools[0] must be a LangChain tool": {
        "agent.ts": agent('subagents: [{ name: "a", description: "b", tools: [() => 1] }]')
    },
    "agent.ts:2: responseFormat can't be described to a model: Date": {
        "agent.ts": agent("responseFormat: z.object({ at: z.date() })")
    },
    "agent.ts:2: middleware[0].streamTransformers is not supported": {
        "agent.ts": agent('middleware: [{ name: "A", streamTransformers: [() => 1] }]')
    },
    "agent.ts:3: middleware[0].stateSchema.sum has a reducer": {
        "agent.ts": agent(
            'middleware: [{ name: "A", stateSchema: z.object({'
            " sum: withLangGraph(z.number(), { reducer: { fn: (a, b) => a + b } }) }) }]",
            REDUCER,
        )
    },
    "agent.ts:2: middleware has two named A": {
        "agent.ts": agent('middleware: [{ name: "A" }, { name: "A" }]')
    },
    "agent.ts must export `agent`": {"agent.ts": "export default 1;"},
    "agent.ts: Error: Cannot find package 'left-pad'": {"agent.ts": 'import "left-pad";'},
    "tools/a.ts:3: ReferenceError: misspelt is not defined": {
        "agent.ts": 'import "./tools/a";',
        "tools/a.ts": "type A = 1;\n\nmisspelt;",
    },
    "Node process ended with exit code 2.\nNo key": {"agent.ts": 'console.error("No key"); process.exit(2);'},
    "identity.ts:2: scoping.memory is 'actors'. Did you mean 'actor'?": {
        "identity.ts": exporting(
            "identity", 'defineIdentity.preset("service", { scoping: { memory: "actors" } })'
        )
    },
    "connectors/mcp.ts:2: mcpServers['a'] uses stdio": {
        "connectors/mcp.ts": exporting("mcp", 'defineMcpServers({ mcpServers: { a: { command: "x" } } })')
    },
    "schedules/a.ts:2: `process.env.CRON` is not a literal": {
        "schedules/a.ts": exporting("schedule", 'defineSchedule({ cron: process.env.CRON, prompt: "a" })')
    },
    "schedules/a.ts:2: defineSchedule has no key 'timeZone'. Did you mean 'timezone'?": {
        "schedules/a.ts": exporting("schedule", 'defineSchedule({ cron: "* * * * *", timeZone: "UTC" })')
    },
    "identity.py would have no effect. The agent is in TypeScript, so write it as identity.ts": {
        "identity.py": ""
    },
    "identity.js would have no effect": {"identity.js": ""},
    "package.json is not valid JSON": {"package.json": "{,}"},
}


@needs_node
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_fails_the_build_and_names_its_place(root, message):
    with pytest.raises(BenthicError) as raised:
        build_typescript(root, {"agent.ts": agent(), **MISTAKES[message]})
    assert message in str(raised.value)
    assert not list(root.glob(".mda/[bc]*"))


@pytest.mark.parametrize("name", ["identity.ts", "Identity.py", "sandbox/index.ts", "schedules/a.ts"])
def test_a_python_project_has_no_declaration_that_does_nothing(mda, root, name):
    assert f"{name} would have no effect" in mda("build", make_project(root, {name: ""}), code=1)


@pytest.mark.parametrize(
    ("wanted", "installed", "fits"),
    [
        *[("^1.2.3", "1.10.0", True), ("^1.2.3", "1.2.2", False), ("^1.2.3", "2.0.0", False)],
        *[("^0.2.3", "0.2.9", True), ("^0.2.3", "0.3.0", False), ("^0.0.3", "0.0.4", False)],
        *[("~1.2.3", "1.2.4", True), ("~1.2.3", "1.3.0", False), ("1.2.3", "1.2.4", False)],
        *[("^1.2.3", "1.3.0-rc.1", False), ("latest", "1.0.0", False), ("file:../a", "1.0.0", False)],
    ],
)
def test_a_package_from_a_folder_above_is_used_only_if_its_version_fits(tmp_path, wanted, installed, fits):
    write(tmp_path / "node_modules/a/package.json", json.dumps({"version": installed}))
    assert (modules.first_missing(tmp_path / "project", {"a": wanted}) is None) == fits
    write(tmp_path / "project/package-lock.json", '{"packages": {"node_modules/a": {"version": "9.0.0"}}}')
    assert modules.first_missing(tmp_path / "project", {"a": wanted}) == "a@9.0.0"


def test_names_survive_the_trip_between_the_languages():
    chance = random.Random(7)
    for _ in range(200):
        name = "_".join(chance.choices(["ttl", "id", "max", "tools", "url"], k=chance.randint(1, 4)))
        assert snake(camel(name)) == snake(name) == name


@needs_node
def test_the_npm_binary_hands_over_to_ours(tmp_path):
    for name, content in modules.package_files().items():
        write(tmp_path / "package" / name, content.decode())
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mda").symlink_to(tmp_path / "package/bin/mda.js")  # as `npm install --global` leaves it

    def run(*folders):
        command = [modules.find_node(), tmp_path / "bin/mda", "build", "nowhere"]
        return subprocess.run(command, env={"PATH": os.pathsep.join(folders)}, capture_output=True, text=True)

    done = run(str(tmp_path / "bin"), os.path.dirname(MDA))
    assert done.returncode == 1 and "nowhere is not a directory" in done.stderr
    assert "Install Benthic" in run(str(tmp_path / "bin")).stderr
