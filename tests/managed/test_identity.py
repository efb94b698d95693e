import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.testclient import TestClient

from benthic.base.errors import BenthicError
from benthic.managed.identity import tokens
from managed_deepagents import define_identity, providers
from support.json_service import JsonService
from support.managed import SECRET, agent_file, identity_file, person, results
from support.model_server import Call

LONG_KEY = "k" * 40
SAAS = {"identity.py": identity_file("'multi-tenant-saas'")}


class Issuer(JsonService):
    def __init__(self):
        self.rotate("one")
        self.is_down = False

    def rotate(self, name):
        self.name, self.key = name, ec.generate_private_key(ec.SECP256R1())

    def token(self, key=None, **claims):
        claims = {"iss": self.url, "sub": "ada", "aud": "shop", "exp": time.time() + 60} | claims
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, key or self.key, "ES256", {"kid": self.name})

    def provider(self, name="oidc"):
        more = {"id": name, "algorithms": ["ES256"]}
        return f"providers.oidc(issuer={self.url!r}, audience='shop') | {more}"

    def handle(self, request):
        if self.is_down:
            return 500, {}
        if request.path == "/.well-known/openid-configuration":
            return 200, {"jwks_uri": f"{self.url}/keys"}
        if request.path == "/keys":
            public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return 200, {"keys": [public | {"kid": self.name}]}
        if request.path == "/exchange":
            claims = jwt.decode(request.body["assertion"], LONG_KEY, ["HS256"])
            return 200, {
                "headers": {
                    "Authorization": f"{claims['tenant_id']}/{claims['sub']}/{claims['target']['name']}"
                }
            }
        is_known = (request.headers["Authorization"], request.headers["apikey"]) == ("Bearer opaque", "anon")
        return (200, {"email": "ada@example.com"}) if is_known else (401, {})


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


def with_tokens(*listed, preset="internal-tool"):
    ingress = f"{{'http': {{'mode': 'validated_token', 'providers': [{', '.join(listed)}]}}}}"
    return {"identity.py": identity_file(f"{preset!r}, {{'ingress': {ingress}}}")}


def client(app, peer="127.0.0.1"):
    return TestClient(app.project.app, client=(peer, 1))


def me(app, token=None, peer="127.0.0.1", **headers):
    """The reply, or the status of a refusal."""
    names = {"secret": "x-mda-ingress-secret", "actor": "x-mda-actor-id", "tenant": "x-mda-tenant-id"}
    sent = {names.get(name, name): value.encode() for name, value in headers.items()}
    reply = client(app, peer).get(
        "/identity/me", headers=sent | ({"Authorization": f"Bearer {token}"} if token else {})
    )
    return reply.json() if reply.is_success else reply.status_code


@pytest.mark.parametrize("dev", ["", "1"])
def test_a_backends_secret_is_checked_in_dev_as_in_production(serve, dev):
    app = serve(SAAS, MDA_LOCAL_DEV=dev)
    assert me(app, secret=SECRET, actor="zoë", tenant="north.example") == {
        "identity": {
            "actor": {"type": "user", "id": "zoë"},
            "tenant": {"id": "north.example"},
            "source": {"provider": "http"},
        },
        "store_prefix": ["north~2Eexample"],
    }
    for secret in ("wrong", "", "é"):
        assert me(app, secret=secret, actor="ada", tenant="north") == 401
    assert me(app, "a-token", actor="ada", tenant="north") == 401
    assert me(app, secret=SECRET, actor="ada") == me(app, secret=SECRET, tenant="north") == 401
    assert me(app, secret=SECRET, actor="mda:schedule", tenant="north") == 401
    twice = [
        ("x-mda-ingress-secret", SECRET),
        ("x-mda-tenant-id", "n"),
        ("x-mda-actor-id", "a"),
        ("x-mda-actor-id", "b"),
    ]
    assert client(app).get("/memories", headers=twice).status_code == 401


def test_test_callers_exist_only_in_dev_and_only_on_this_machine(serve):
    assert me(serve(SAAS), actor="ada", tenant="north") == 401
    app = serve(MDA_LOCAL_DEV="1", MDA_INGRESS_SECRET="")
    assert me(app)["identity"]["actor"] == {"type": "service", "id": "mda:local-dev"}
    assert me(app, actor="ada", tenant="north")["identity"]["actor"]["id"] == "ada"
    assert me(app, peer="192.0.2.1", actor="ada") == me(app, secret="", actor="ada") == 401


@pytest.mark.parametrize(
    ("files", "name"),
    [(SAAS, "MDA_INGRESS_SECRET"), (with_tokens("providers.guest()"), "MDA_GUEST_SIGNING_KEY")],
)
def test_production_does_not_start_without_its_secret(serve, files, name):
    with pytest.raises(BenthicError, match=name):
        serve(files, MDA_INGRESS_SECRET="")


def test_only_a_sound_token_passes(serve, issuer):
    app = serve(with_tokens(issuer.provider()), MDA_LOCAL_DEV="1")
    assert me(app, issuer.token(), actor="mallory")["identity"]["actor"]["id"] == "ada"
    claims = {"iss": issuer.url, "sub": "ada", "aud": "shop", "exp": time.time() + 60}
    unsound = [
        issuer.token(exp=time.time() - 60),
        issuer.token(exp=None),
        issuer.token(aud="another app"),
        issuer.token(iss="https://other.example"),
        issuer.token(sub=None),
        issuer.token(key=Issuer().key),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, LONG_KEY, "HS256", {"kid": "one"}),
        "a.b.c",
        "x" * 20_000,
    ]
    assert [me(app, token) for token in unsound] == [401] * len(unsound)
    assert me(app, secret=SECRET, actor="ada") == 401
    assert len(issuer.received) == 2


def test_new_keys_are_fetched_and_an_outage_is_not_the_callers_fault(serve, issuer, monkeypatch):
    app = serve(with_tokens(issuer.provider()))
    assert me(app, issuer.token()) != 401
    issuer.rotate("two")
    assert me(app, issuer.token()) == 401
    monkeypatch.setattr(tokens, "_REFETCH_SECONDS", 0)
    issuer.is_down = True
    assert me(app, issuer.token()) == 503
    issuer.is_down = False
    assert me(app, issuer.token())["identity"]["claims"]["aud"] == "shop"


def test_an_issuer_that_publishes_nonsense_counts_as_down(serve, issuer, monkeypatch):
    monkeypatch.setattr(tokens, "_REFETCH_SECONDS", 0)
    app, keys = serve(with_tokens(issuer.provider())), {"jwks_uri": f"{issuer.url}/keys"}
    for document in ([], {"jwks_uri": None}, {"jwks_uri": "http://127.0.0.1:port"}, keys | {"keys": None}):
        issuer.handle = lambda request, document=document: (200, document)
        assert me(app, issuer.token()) == 503
    issuer.handle = lambda request: (200, keys | {"keys": ["no key"]})
    assert me(app, issuer.token()) == 401


def test_one_issuer_serves_several_apps_through_a_list_of_audiences(serve, issuer):
    app = serve(with_tokens(issuer.provider() + " | {'audience': ['shop', 'phone']}"))
    assert me(app, issuer.token(aud="phone"))["store_prefix"] == ["ada"]
    assert me(app, issuer.token(aud="other")) == 401


@pytest.mark.parametrize(
    ("audiences", "message"), [(["shop", "phone"], "twice"), ([""], "audience"), ([[]], "audience")]
)
def test_an_audience_that_would_have_no_effect_is_an_error(audiences, message):
    listed = [providers.google(audience=each) | {"id": f"app {each}"} for each in audiences]
    with pytest.raises(ValueError, match=message):
        define_identity.preset(
            "service", {"ingress": {"http": {"mode": "validated_token", "providers": listed}}}
        )


def test_a_credentials_target_that_is_only_a_name_is_explained(serve, server):
    files = with_credentials("{'resolve': print}")
    files["agent.py"] = files["agent.py"].replace('{"kind": "connection", "name": "crm"}', '"crm"')
    server.script(Call("headers"), "Ok")
    assert "is a dict with a name" in results(serve(files).say(caller=person("ada", "n")))[0]


def test_several_tenants_need_the_tenant_claim(serve, issuer):
    provider = issuer.provider() + " | {'claims': {'actor': 'sub', 'tenant': 'org'}}"
    app = serve(with_tokens(provider, preset="multi-tenant-saas"))
    assert me(app, issuer.token(), tenant="north") == 401
    assert me(app, issuer.token(org=7), tenant="north")["identity"]["tenant"] == {"id": "7"}


def test_equal_ids_from_two_providers_are_two_people(serve, issuer):
    with Issuer() as second:
        app = serve(with_tokens(issuer.provider("a"), second.provider("b")))
        app.project.services.memory(person("ada", realm=issuer.url)).update(
            "/memories/user/a.md", lambda _: b"Mine"
        )
        seen = [
            client(app).get("/memories/user/a.md", headers={"Authorization": f"Bearer {each.token()}"})
            for each in (issuer, second)
        ]
        assert (seen[0].json()["content"], seen[1].status_code) == ("Mine", 404)
        assert [me(app, each.token())["store_prefix"] for each in (issuer, second)] == [
            ["a", "ada"],
            ["b", "ada"],
        ]
        assert me(app, second.token(iss=issuer.url)) == 401


def test_guests_get_tokens_and_a_bare_name_is_not_one(serve, issuer):
    app = serve(
        with_tokens("providers.guest(ttl='2h', actor_prefix='user-')", issuer.provider()),
        MDA_GUEST_SIGNING_KEY=LONG_KEY,
    )
    first, second = (client(app).post("/identity/guest").json()["token"] for _ in range(2))
    claims = jwt.decode(first, LONG_KEY, ["HS256"], issuer="mda:guest")
    assert claims["exp"] - claims["iat"] == 7200
    assert (
        me(app, first)["identity"]["actor"]["id"]
        == claims["sub"]
        != me(app, second)["identity"]["actor"]["id"]
    )
    forged, expired = (
        jwt.encode(claims, "f" * 40, "HS256"),
        jwt.encode(claims | {"exp": 1}, LONG_KEY, "HS256"),
    )
    assert {me(app, token) for token in (claims["sub"], "ada@example.com", "polly-1", forged, expired)} == {
        401
    }


def test_an_opaque_token_is_checked_by_its_provider(serve, issuer):
    app = serve(
        with_tokens(f"providers.supabase(introspect=True, regions={{'eu': {issuer.url!r}}})"),
        SUPABASE_ANON_KEY="anon",
    )
    region = {"x-supabase-region": "eu"}
    assert me(app, "opaque", **region)["identity"]["actor"]["id"] == "ada@example.com"
    assert me(app, "other", **region) == me(app, "opaque") == 401
    assert me(serve(SUPABASE_ANON_KEY=""), "opaque", **region) == 500


CALLS_OUT = '''
@tool
async def headers(runtime: ToolRuntime, afresh: bool = False) -> str:
    """Get them."""
    got = await runtime.credentials.for_({"kind": "connection", "name": "crm"}, {"force_refresh": afresh})
    return got["headers"]["Authorization"]
'''


def with_credentials(credentials):
    overrides = f"{{'scoping': {{'credentials': 'custom'}}, 'credentials': {credentials}}}"
    return {
        "agent.py": agent_file("tools=[headers]", CALLS_OUT),
        "identity.py": identity_file(f"'multi-tenant-saas', {overrides}"),
    }


def test_credentials_from_an_endpoint_are_kept_for_each_caller(serve, server, issuer):
    app = serve(
        with_credentials(json.dumps({"endpoint": {"url": f"{issuer.url}/exchange"}})),
        MDA_TOKEN_EXCHANGE_SECRET=LONG_KEY,
    )
    server.script(Call("headers"), Call("headers"), Call("headers", afresh=True), "Ok", Call("headers"), "Ok")
    assert results(app.say(caller=person("ada", "north"))) == ["north/ada/crm"] * 3
    assert results(app.say(caller=person("ada", "south"))) == ["south/ada/crm"]
    assert len(issuer.received) == 3


def test_an_expired_credential_is_resolved_again(serve, server):
    resolve = """lambda asked, n=iter('12'): {
        'headers': {'Authorization': asked['identity']['actor']['id'] + next(n)},
        'expires_at': '2020-01-01T00:00:00Z'}"""
    server.script(Call("headers"), Call("headers"), "Ok")
    assert results(serve(with_credentials(f"{{'resolve': {resolve}}}")).say(caller=person("ada", "n"))) == [
        "ada1",
        "ada2",
    ]


def test_an_operator_needs_the_secret_that_the_host_gave_this_process(serve):
    def actor(app, secret, **more):
        reply = client(app).get("/identity/me", headers={"x-mda-operator-secret": secret, **more})
        return reply.json()["identity"]["actor"]["id"] if reply.is_success else reply.status_code

    assert actor(serve(SAAS), "") == 401
    app = serve(MDA_OPERATOR_SECRET=LONG_KEY)
    assert actor(app, SECRET) == 401
    assert actor(app, LONG_KEY) == "mda:local-dev"
    assert actor(app, LONG_KEY, **{"x-mda-actor-id": "mda:schedule"}) == "mda:schedule"
