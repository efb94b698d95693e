// The dashboard links to a thread as its owner: ?actor=ID&tenant=ID, where an empty actor is the developer.

// A header holds bytes, which the agent reads as UTF-8.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export function actorHeaders(actor, tenant) {
  return actor ? { "x-mda-actor-id": asHeader(actor), ...(tenant && { "x-mda-tenant-id": asHeader(tenant) }) } : {};
}

// Puts the caller that the address names first, and takes it out of the address, so that a later choice lasts.
export function withLinked(recent, { ingress, tokenOnly }) {
  const { actor, tenant } = Object.fromEntries(new URLSearchParams(location.search));
  if (actor === undefined) return recent;
  history.replaceState(null, "", location.pathname + location.hash);
  if (!ingress || tokenOnly) return recent;
  const label = actor ? [actor, tenant].filter(Boolean).join(" · ") : "Developer";
  return [{ label, headers: actorHeaders(actor, tenant) }, ...recent.filter((each) => each.label !== label)];
}
