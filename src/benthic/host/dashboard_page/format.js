// Numbers and times as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => (number < 10000 ? count(number) : COMPACT.format(number));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (rows, field) => rows.reduce((total, row) => total + (row[field] ?? 0), 0);
export const tokensOf = (row) => (row.input_tokens ?? 0) + (row.output_tokens ?? 0);

export function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 120000) return `${Number((ms / 1000).toFixed(ms < 10000 ? 2 : 1))} s`;
  return ms < 7200000 ? `${Number((ms / 60000).toFixed(1))} min` : `${Number((ms / 3600000).toFixed(1))} h`;
}

// A small amount keeps its digits, so that nothing which was paid for shows as $0.00.
export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${amount.toLocaleString("en", digits)}`;
}

// Of a run, a sum of runs, or one call. What isn't known is never shown as nothing.
export function cost({ cost: amount, unpriced_calls, estimated }) {
  if (amount === null) return "no price";
  return (unpriced_calls ? "at least " : estimated ? "about " : "") + dollars(amount);
}

export const tokens = (row) => (tokensOf(row) ? `${compact(row.input_tokens ?? 0)} in, ${compact(row.output_tokens ?? 0)} out` : "–");

export const moment = (value) => new Date(value).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
