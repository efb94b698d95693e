// Who the page calls as. The choice lasts as long as the tab, so two tabs can be two people.

import { callAs, request } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { withLinked } from "./linked_caller.js";
import { recall, remember } from "./storage.js";

const MAX_RECENT = 6;
const DEVELOPER = { label: "Developer", headers: {} };
const NOBODY = { label: "Nobody: give a token", headers: {} };

export class CallerChoice {
  #identity = null;
  #key = "";
  #recent = [];

  constructor(onChange) {
    this.onChange = onChange;
    byId("caller").onclick = () => this.ask();
    byId("cancel-caller").onclick = () => byId("caller-dialog").close();
    byId("guest").onclick = () => this.#choose(guest());
    byId("caller-form").onsubmit = (event) => {
      event.preventDefault();
      this.#choose(typed(new FormData(event.target)));
    };
  }

  configure(identity) {
    this.#identity = identity;
    this.#key = `callers:${JSON.stringify(identity)}`;
    this.#recent = withLinked(recall(this.#key) ?? [], identity);
    remember(this.#key, this.#recent);
    this.#apply();
  }

  forget() {
    remember(this.#key, null);
  }

  ask() {
    const form = byId("caller-form");
    const { ingress, tenancy, guests, tokenOnly } = this.#identity;
    const wanted = { actor: !tokenOnly, tenant: tenancy === "multi", token: ingress === "validated_token" };
    form.reset();
    for (const name in wanted) form.elements[name].disabled = form.elements[name].parentElement.hidden = !wanted[name];
    const known = tokenOnly || this.#recent.some(({ label }) => label === DEVELOPER.label) ? [] : [DEVELOPER];
    const chip = (caller) => h("button", { type: "button", className: "button", onclick: () => this.#choose(caller) }, caller.label);
    fill(byId("recent-callers"), [...this.#recent, ...known].map(chip));
    byId("guest").hidden = !guests;
    byId("caller-error").hidden = true;
    byId("caller-dialog").showModal();
    form.elements[tokenOnly ? "token" : "actor"].focus();
  }

  async #choose(promised) {
    try {
      const caller = await promised;
      await request("POST", "threads/count", { body: {}, as: caller.headers }); // so that a refusal shows here
      this.#recent = [caller, ...this.#recent.filter(({ label }) => label !== caller.label)].slice(0, MAX_RECENT);
    } catch (error) {
      Object.assign(byId("caller-error"), { textContent: error.message, hidden: false });
      return;
    }
    remember(this.#key, this.#recent);
    this.#apply();
    byId("caller-dialog").close();
    this.onChange();
  }

  #apply() {
    const caller = this.#recent[0] ?? (this.#identity.tokenOnly ? NOBODY : DEVELOPER);
    callAs(caller);
    byId("caller").hidden = !this.#identity.ingress;
    byId("caller-name").textContent = caller.label;
  }
}

const bearer = (kind, token) => ({ label: `${kind} …${token.slice(-6)}`, headers: { authorization: `Bearer ${token}` } });

async function guest() {
  return bearer("Guest", (await request("POST", "identity/guest", { as: {} })).token);
}

async function typed(form) {
  const [actor, tenant, token] = ["actor", "tenant", "token"].map((name) => form.get(name)?.trim());
  if (token) return bearer("Token", token.replace(/^bearer +/i, ""));
  if (!actor) throw new Error(actor === undefined ? "Enter a token." : "Enter an actor id.");
  if (tenant === "") throw new Error("Enter a tenant id: this agent serves several.");
  const headers = { "x-mda-actor-id": actor, ...(tenant && { "x-mda-tenant-id": tenant }) };
  return { label: tenant ? `${actor} · ${tenant}` : actor, headers };
}
