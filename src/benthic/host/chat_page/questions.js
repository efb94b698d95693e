// Interrupts: approvals in LangChain's human-in-the-loop format, and any other question that a tool asks.
//
// They are answered together, so the tab remembers what was typed or decided until the server has taken it all.

import { parseExactly } from "./api.js";
import { fields, fill, h, visible } from "./dom.js";
import { recall, remember } from "./storage.js";

const CHOSEN = { approve: "You chose to approve.", reject: "You chose to reject.", answer: "You have answered." };
const requestsOf = ({ value }) => (Array.isArray(value?.action_requests) && value.action_requests.length ? value.action_requests : null);

// One {text, isJson, choice} for each of an interrupt's cards.
function formsOf(interrupt) {
  const { asked, forms } = recall(`answers:${interrupt.id}`) ?? {};
  if (asked === JSON.stringify(interrupt.value)) return forms;
  return (requestsOf(interrupt) ?? [null]).map(() => ({ text: "", isJson: false, choice: null }));
}

function keep({ id, value }, forms) {
  remember(`answers:${id}`, forms && { asked: JSON.stringify(value), forms });
}

export const typedFor = (interrupts) => interrupts.flatMap(formsOf).map(({ text }) => text).filter(Boolean);

// `resume` gets the answers by interrupt id once every card has one, and resolves to an error if they weren't taken.
export function questions(interrupts, resume) {
  const asked = interrupts.map((interrupt) => ({ interrupt, forms: formsOf(interrupt) }));
  const save = () => asked.forEach(({ interrupt, forms }) => keep(interrupt, forms));

  async function onChoice() {
    const all = asked.flatMap(({ forms }) => forms);
    if (!all.every(({ choice }) => choice)) return save();
    const answers = Object.fromEntries(asked.map(({ interrupt, forms }) => [interrupt.id, answerTo(interrupt, forms)]));
    for (const form of all) form.choice = null; // if they aren't taken, the cards come back with only their text
    save();
    if (!(await resume(answers))) interrupts.forEach((interrupt) => keep(interrupt, null));
  }

  return asked.flatMap(({ interrupt, forms }) =>
    forms.map((form, index) => {
      const request = requestsOf(interrupt)?.[index];
      return card(form, request ? approval(request, interrupt.value) : freeQuestion(interrupt.value), save, onChoice);
    }),
  );
}

function answerTo(interrupt, forms) {
  if (!requestsOf(interrupt)) return forms[0].isJson ? parseExactly(forms[0].text) : forms[0].text;
  const decisions = requestsOf(interrupt).map((request, index) => {
    const { choice, text } = forms[index];
    if (choice === "reject") return { type: "reject", ...(text.trim() && { message: text }) };
    if (choice === "answer") return { type: "respond", message: text };
    // An edit that changes nothing is the only way to say yes to a tool that allows no plain approval.
    const isPlain = allowedFor(request, interrupt.value).includes("approve");
    return isPlain ? { type: "approve" } : { type: "edit", edited_action: { name: request.name, args: request.args } };
  });
  return { decisions };
}

function allowedFor(request, value) {
  const config = value.review_configs?.find(({ action_name }) => action_name === request.name);
  return config?.allowed_decisions ?? ["approve", "reject"];
}

// The first of `choices` is what Enter in the box does.
function approval(request, value) {
  const allows = (...types) => types.some((type) => allowedFor(request, value).includes(type));
  const takesAnswer = allows("respond") && !allows("approve"); // as a tool that only asks the user does
  const labels = [allows("reject") && "Reason, if you reject", takesAnswer && "Your answer, in place of the result"];
  return {
    heading: ["Allow ", h("code", {}, visible(request.name)), "?"],
    body: [request.description && h("p", { className: "hint" }, visible(request.description)), fields(request.args)],
    label: labels.every(Boolean) ? "Reason to reject, or your answer" : labels.find(Boolean),
    choices: [takesAnswer && "answer", allows("reject") && "reject", allows("approve", "edit") && "approve"].filter(Boolean),
  };
}

function freeQuestion(value) {
  return { heading: "The agent asks", body: h("pre", {}, visible(value)), label: "Your answer", choices: ["answer"], offersJson: true };
}

function card(form, { heading, body, label, choices, offersJson }, save, onChoice) {
  const [actions, error] = [h("div", { className: "actions" }), h("p", { className: "error", role: "alert" })];
  const element = h("section", { className: "card question", tabIndex: -1 }, h("h2", {}, heading), body, actions, error);
  const box = label && h("textarea", { rows: 1, placeholder: label, ariaLabel: label, value: form.text });
  const asJson = h("input", { type: "checkbox", checked: form.isJson });

  function choose(choice) {
    error.textContent = choice === "answer" ? problemWith(form) : "";
    if (error.textContent) return;
    form.choice = choice;
    draw();
    (element.parentElement.querySelector(".question:not(.answered)") ?? element).focus();
    onChoice();
  }

  // The second click of a double one would land on whatever has moved under the pointer.
  const button = (text, kind, choice) => h("button", { className: `button ${kind}`, onclick: (event) => event.detail < 2 && choose(choice) }, text);

  function draw() {
    element.classList.toggle("answered", Boolean(form.choice));
    const typed = form.choice !== "approve" && form.text.trim() && `\n${visible(form.text)}`;
    const chosen = () => [h("p", { className: "hint" }, `${CHOSEN[form.choice]} It is sent once the rest are answered.`, typed), button("Change", "", null)];
    const offered = () => choices.map((choice) => button(choice[0].toUpperCase() + choice.slice(1), choice === "reject" ? "" : "primary", choice));
    fill(actions, form.choice ? chosen() : [box, offersJson && h("label", { className: "choice" }, asJson, "As JSON"), offered()]);
  }

  element.oninput = () => {
    Object.assign(form, { text: box.value, isJson: asJson.checked });
    save();
  };
  element.onkeydown = (event) => {
    if (event.target !== box || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (form.text.trim()) choose(choices[0]);
  };
  draw();
  return element;
}

function problemWith({ text, isJson }) {
  if (!text.trim()) return "Type an answer first.";
  try {
    if (isJson) JSON.parse(text);
    return "";
  } catch (error) {
    return `That isn't JSON: ${error.message}`;
  }
}
