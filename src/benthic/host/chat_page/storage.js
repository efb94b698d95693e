// What this tab remembers through a reload, apart for each agent on the same host.

const PREFIX = `mda-chat-1:${location.pathname}:`;
const unsaved = new Map(); // what the browser had no room for

export function recall(key) {
  return JSON.parse(unsaved.get(key) ?? sessionStorage.getItem(PREFIX + key));
}

// An empty value forgets the key.
export function remember(key, value) {
  unsaved.delete(key);
  sessionStorage.removeItem(PREFIX + key);
  try {
    if (value) sessionStorage.setItem(PREFIX + key, JSON.stringify(value));
  } catch {
    unsaved.set(key, JSON.stringify(value));
  }
}

addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());
