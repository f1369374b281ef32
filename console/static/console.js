// Loads the slow parts of a page, follows jobs, and helps with forms. Every rule is checked by the console itself.

const FOLLOW_MILLISECONDS = 1000;
const TYPING_MILLISECONDS = 150;
const GONE = "The console does not answer. Look whether it still runs in its terminal.";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

// Fill an element with a part of a page, which the console has escaped. Only the latest request counts.
async function load(element, address) {
  const request = (element.latestRequest = Symbol());
  try {
    const html = await (await fetch(address, { headers: { "X-Part-Of-Page": "1" } })).text();
    // Writing the same again would have a screen reader repeat it.
    if (element.latestRequest === request && element.loaded !== html) element.innerHTML = element.loaded = html;
  } catch {
    element.textContent = element.loaded = GONE;
  }
  element.removeAttribute("aria-busy");
}

async function follow(element) {
  while (!element.querySelector("[data-ended]")) {
    await pause(FOLLOW_MILLISECONDS);
    await load(element, element.dataset.follow);
  }
  location.reload();
}

// Stay on a page that says that work goes on, until its address leads elsewhere.
async function awaitWork(section) {
  const delay = section.querySelector("[data-delay]");
  for (;;) {
    await pause(FOLLOW_MILLISECONDS / 4);
    try {
      const response = await fetch(location.href, { redirect: "manual" });
      if (!response.ok) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const latest = page.querySelector("[data-delay]");
      if (!delay.isEqualNode(latest)) delay.replaceChildren(...latest.childNodes);
    } catch {
      delay.textContent = GONE;
    }
  }
}

// Forms.

function typedValues(form) {
  return [...new FormData(form)].map(([name, value]) => [name, value instanceof File ? value.name : value]);
}

function showOptionsOfLearner(form) {
  const choice = form.elements.learner;
  if (!choice) return;
  const learner = choice.value || choice.options[1].value;
  for (const field of all("[data-learners]", form)) {
    field.hidden = !field.dataset.learners.split(" ").includes(learner);
    for (const input of all("input, select, textarea", field)) input.disabled = field.hidden;
  }
}

async function showCommand(form) {
  const shown = form.querySelector("[data-command-text]");
  const request = (form.latestRequest = Symbol());
  await pause(TYPING_MILLISECONDS);
  if (!shown || form.latestRequest !== request) return;
  const response = await fetch(form.dataset.command, { method: "POST", body: new URLSearchParams(typedValues(form)) });
  const text = await response.text();
  if (response.ok && form.latestRequest === request) shown.textContent = text;
}

async function showColumns(form) {
  const panel = form.querySelector("[data-columns]");
  if (!panel) return;
  const ticked = all("[name=tables]:checked, [name=join]:checked, [name=left_join]:checked", form);
  const address = `${panel.dataset.columns}?${new URLSearchParams(ticked.map((box) => ["table", box.value]))}`;
  if (panel.address === address) return;
  await load(panel, (panel.address = address));
  const names = new Set(all("[data-column]", panel).map((column) => column.textContent));
  document.getElementById("column-names").replaceChildren(...[...names].map((name) => new Option("", name)));
}

function filterBoxes(search) {
  for (const label of all(".boxes label", search.parentElement)) {
    label.hidden = !label.textContent.toLowerCase().includes(search.value.toLowerCase());
  }
}

// A table may be stored only as it was last read, or its card would leave unseen.
function requireAnotherReading() {
  for (const actions of all("[data-as-read]")) {
    actions.querySelector("button").disabled = true;
    actions.querySelector("span").hidden = false;
  }
}

function checkSize(form) {
  const inputs = all("[type=file]", form).filter((input) => input.files.length);
  const bytes = inputs.flatMap((input) => [...input.files]).reduce((sum, file) => sum + file.size, 0);
  const megabytes = Math.floor(form.dataset.maxBytes / 1e6);
  const message = bytes > form.dataset.maxBytes ? `The console takes up to ${megabytes} MB. Use the command.` : "";
  for (const input of inputs) input.setCustomValidity(message);
  return inputs.every((input) => input.reportValidity());
}

// What was typed stays in this tab, for a reload and for the way back. A token does not.
const draftKey = (form) => `${location.pathname}${location.search} ${form.dataset.form}`;
const draftInputs = (form) => all("input[type=text], input[type=checkbox], select, textarea", form);

function saveDraft(form) {
  const names = new Set(draftInputs(form).map((input) => input.name));
  sessionStorage.setItem(draftKey(form), JSON.stringify(typedValues(form).filter(([name]) => names.has(name))));
}

function restoreDraft(form) {
  if (performance.getEntriesByType("navigation")[0].type === "navigate") sessionStorage.removeItem(draftKey(form));
  const saved = sessionStorage.getItem(draftKey(form));
  if (!saved) return false;
  const draft = new URLSearchParams(JSON.parse(saved));
  for (const input of draftInputs(form)) {
    // What confirms a step that cannot be undone must be ticked anew.
    if (input.type === "checkbox") input.checked = !input.required && draft.has(input.name, input.value);
    else input.value = draft.get(input.name) ?? "";
    const group = input.closest("details");
    if (group && (input.type === "checkbox" ? input.checked : input.value)) group.open = true;
  }
  return true;
}

function onChange(form) {
  showOptionsOfLearner(form);
  showCommand(form).catch(() => {}); // the last command stays
  showColumns(form);
  if (form.dataset.form === "review") requireAnotherReading();
}

function prepare(form) {
  if (restoreDraft(form)) onChange(form);
  showOptionsOfLearner(form);
  showColumns(form);
  form.addEventListener("input", ({ target }) => {
    if (target.matches("[data-filter]")) return filterBoxes(target);
    if (target.matches("[type=file]:not([multiple])")) {
      for (const held of all(".held input", target.parentElement)) held.checked = !target.files.length;
    }
    onChange(form);
    saveDraft(form);
  });
  form.addEventListener("submit", (event) => {
    if (!checkSize(form)) return event.preventDefault();
    event.submitter?.classList.add("busy");
  });
}

async function copy(button) {
  await navigator.clipboard.writeText(button.parentElement.querySelector("pre").textContent);
  button.textContent = "Copied";
  await pause(FOLLOW_MILLISECONDS);
  button.textContent = "Copy";
}

const whenSeen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    whenSeen.unobserve(target);
    load(target, target.dataset.load);
  }
}, { rootMargin: "1500px" });

all("[data-load]").forEach((element) => whenSeen.observe(element));
all("[data-follow]").forEach(follow);
all("[data-await]").forEach(awaitWork);
all("form[data-form]").forEach(prepare);
all("[data-copy]").forEach((button) => button.addEventListener("click", () => copy(button)));
