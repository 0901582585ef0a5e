// Keeps a page up to date, and sends its forms to the API. Stored text only ever goes into `textContent`.

/**
 * @typedef {object} Progress How far a bulk command has come.
 * @property {string} state
 * @property {number} total
 * @property {number} done
 * @property {number} unchanged
 * @property {number} skipped
 * @property {number} refused
 * @property {string[]} refusals
 * @property {?string} error
 */

/** @type {Record<string, string>} */
const CONSEQUENCES = {
  resume: "A step that ran out of attempts gets a fresh budget. Steps that have succeeded do not run again.",
  suspend: "Running steps end and are recorded. Nothing else starts until they are resumed.",
  cancel: "Their steps and children are told to stop, and what they have done is compensated. This cannot be undone.",
  terminate: "They and their children end at once, and nothing is compensated. This cannot be undone.",
  delete: "They are removed at once with their history, and nothing is compensated. This cannot be undone.",
};

/**
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T[]}
 */
const all = (root, selector, type) =>
  [...root.querySelectorAll(selector)].flatMap((found) => (found instanceof type ? [found] : []));

/** @param {ParentNode} root @param {string} selector */
const one = (root, selector) => /** @type {HTMLElement} */ (root.querySelector(selector));

/** @param {unknown} error */
const words = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} count */
const number = (count) => count.toLocaleString("en");

const ticked = () => all(document, "[name=ticked]:checked", HTMLInputElement).map((box) => box.value);

let toastTimer = 0;

/** @param {string} message */
function toast(message) {
  one(document, "#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => one(document, "#toast").replaceChildren(), 5000);
}

// Staying up to date.

/** What each live part held when it was put in place, since its own markup changes as rows are opened. */
const shown = new Map(all(document, "[data-live]", HTMLElement).map((part) => [part.id, part.outerHTML]));
const FOCUSABLE = "a, button, input, summary, [tabindex]";

/** Keeps what is open, scrolled and focused. @param {HTMLElement} part @param {HTMLElement} next */
function swap(part, next) {
  for (const open of all(part, "details[open][id]", HTMLElement))
    next.querySelector(`#${open.id}`)?.setAttribute("open", "");
  const scrolled = all(part, "pre, .scroll", HTMLElement).map((box) => [box.scrollLeft, box.scrollTop]);
  const focused = all(part, FOCUSABLE, Element).findIndex((control) => control === document.activeElement);
  const label = document.activeElement?.textContent;
  part.replaceWith(next);
  all(next, "pre, .scroll", HTMLElement).forEach((box, index) =>
    box.scrollTo(scrolled[index]?.[0] ?? 0, scrolled[index]?.[1] ?? 0),
  );
  const successor = all(next, FOCUSABLE, Element)[focused];
  // A button that has become another command must not inherit a key press.
  if (successor instanceof HTMLElement && (successor.tagName !== "BUTTON" || successor.textContent === label)) {
    successor.focus({ preventScroll: true });
  }
}

async function fetchPage() {
  const stale = one(document, "#stale");
  try {
    const response = await fetch(location.href);
    if (response.status === 401 || response.status === 404) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of all(document, "[data-live]", HTMLElement)) {
      const [next, selection] = [page.getElementById(part.id), getSelection()];
      const isInUse =
        part.querySelector(":checked") || (!selection?.isCollapsed && selection?.containsNode(part, true));
      if (!next || isInUse || shown.get(part.id) === next.outerHTML) continue;
      shown.set(part.id, next.outerHTML);
      swap(part, next);
    }
    stale.hidden = true;
  } catch {
    stale.textContent = "The service or its store cannot be reached, so this page may be out of date.";
    stale.hidden = false;
  }
}

let [isFetching, isOutdated] = [false, false];

/** One fetch at a time, with a rest after each. */
async function refresh() {
  isOutdated = true;
  if (isFetching) return;
  isFetching = true;
  while (isOutdated) {
    isOutdated = false;
    await fetchPage();
    listen();
    await new Promise((resolve) => setTimeout(resolve, 300));
  }
  isFetching = false;
}

/** @type {EventSource | undefined} */
let events;

/** A hidden tab lets go of its stream, since a browser has only six connections for a site. */
function listen() {
  const url = document.hidden ? undefined : all(document, "[data-events]", HTMLElement)[0]?.dataset.events;
  if (!url || events?.readyState === EventSource.CLOSED) {
    events?.close();
    events = undefined;
  }
  if (url && !events) {
    events = new EventSource(url);
    for (const name of ["instance", "deleted"]) events.addEventListener(name, refresh);
  }
}

function refreshIfSeen() {
  if (!document.hidden && shown.size > 0 && !document.querySelector("[data-settled]")) void refresh();
  listen();
}

listen();
setInterval(refreshIfSeen, 4000);
document.addEventListener("visibilitychange", refreshIfSeen);

// Calling the API.

/** @param {string} method @param {string} url @param {string} [body] */
async function call(method, url, body) {
  const response = await fetch(url, { method, body, headers: { "Content-Type": "application/json" } });
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
}

/** JSON that was typed is passed on as text: parsing it would round long numbers. @param {HTMLFormElement} form */
function bodyOf(form, more = /** @type {string[]} */ ([])) {
  const fields = [...new FormData(form)].flatMap(([name, value]) => {
    const [text, { dataset }] = [String(value), field(form, name)];
    if (text.trim() === "" || "inPath" in dataset) return [];
    if (!("json" in dataset)) return `"${name}":${JSON.stringify(text)}`;
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`The ${name} is not JSON; text needs double quotes. ${words(error)}`, { cause: error });
    }
    return `"${name}":${text}`;
  });
  return `{${[...fields, ...more].join(",")}}`;
}

/** Opens a dialog with the URL and the values that its button has. @param {string} id @param {HTMLElement} button */
function open(id, button) {
  const [form] = all(document, `#${id} form`, HTMLFormElement);
  form.reset();
  for (const hidden of all(form, "[type=hidden]", HTMLInputElement)) hidden.value = "";
  for (const { name, value } of button.attributes) {
    if (name.startsWith("data-set-")) field(form, name.slice("data-set-".length)).value = value;
  }
  form.dataset.url = button.dataset.url ?? form.dataset.url;
  form.querySelector(".subject")?.replaceChildren(button.dataset.subject ?? "");
  one(form, ".complaint").replaceChildren();
  form.closest("dialog")?.showModal();
  return form;
}

/** @param {HTMLFormElement} form @param {string} name */
const field = (form, name) => /** @type {HTMLInputElement} */ (one(form, `[name="${name}"]`));

/** Disables a form's button during `work`, and shows its error. @param {HTMLFormElement} form @param {() => Promise<void>} work */
async function attempt(form, work) {
  const [button] = all(form, "button:not([type])", HTMLButtonElement);
  button.disabled = true;
  one(form, ".complaint").replaceChildren();
  try {
    await work();
  } catch (error) {
    one(form, ".complaint").textContent = words(error);
  }
  button.disabled = false;
}

/** @param {HTMLFormElement} form */
async function send(form) {
  const { method = "POST", url = "", then } = form.dataset;
  const path = url.replace("{name}", () => encodeURIComponent(field(form, "name").value));
  const response = await call(method, path, method === "DELETE" ? undefined : bodyOf(form));
  if (then === "follow")
    return location.assign(response.headers.get("Location")?.replace("/api/v1/instances/", "/instances/") ?? "");
  if (then) return location.assign(then);
  form.closest("dialog")?.close();
  toast(`${one(form, "button:not([type])").textContent}: done`);
  void refresh();
}

/** A period that deletes instances is sent only once a checkbox with their count is checked. @param {HTMLFormElement} form */
async function setRetention(form) {
  const [checkbox, body] = [field(form, "confirm"), bodyOf(form, ['"dry_run":true'])];
  if (checkbox.checked) return send(form);
  const { expired_count: count } = await (await call("PUT", form.dataset.url ?? "", body)).json();
  // The period may have been edited during the request.
  if (body !== bodyOf(form, ['"dry_run":true'])) return;
  if (!count) return send(form);
  one(form, ".confirmation span").textContent = `Delete ${number(count)} ${count === 1 ? "instance" : "instances"} now`;
  one(form, ".confirmation").hidden = checkbox.disabled = false;
}

for (const form of all(document, "#retention form", HTMLFormElement)) {
  const clearConfirmation = () => {
    Object.assign(field(form, "confirm"), { checked: false, disabled: true });
    one(form, ".confirmation").hidden = true;
  };
  form.addEventListener("reset", clearConfirmation);
  field(form, "period").addEventListener("input", clearConfirmation);
}

// Bulk commands: a count, a confirmation, then progress.

/** Tells one opening of the dialog from the next, so that a late answer is not shown for another command. */
let opening = 0;

/** @param {HTMLElement} button */
async function confirmBulk(button) {
  const [form, command, ids, mine] = [open("bulk", button), button.dataset.bulk ?? "", ticked(), ++opening];
  const [go, verb] = [field(form, "go"), command.charAt(0).toUpperCase() + command.slice(1)];
  field(form, "command").value = command;
  if (ids.length > 0)
    [field(form, "ids").value, form.dataset.url] = [JSON.stringify(ids), form.dataset.url?.split("?")[0]];
  one(form, "h2").textContent = "Counting…";
  one(form, ".consequence").textContent = CONSEQUENCES[command];
  one(form, ".tally").replaceChildren();
  one(form, "fieldset").hidden = false;
  go.hidden = one(form, "progress").hidden = field(form, "stop").hidden = true;
  await attempt(form, async () => {
    const { total } = await (await call("POST", form.dataset.url ?? "", bodyOf(form, ['"dry_run":true']))).json();
    if (mine !== opening) return;
    one(form, "h2").textContent = `${verb} ${number(total)} ${total === 1 ? "instance" : "instances"}?`;
    Object.assign(go, { textContent: `${verb} ${number(total)}`, hidden: total === 0 });
    go.className = command === "resume" || command === "suspend" ? "primary" : "danger";
  });
}

/** @param {HTMLFormElement} form */
async function runBulk(form) {
  const [mine, stop, [bar]] = [opening, field(form, "stop"), all(form, "progress", HTMLProgressElement)];
  let response = await call("POST", form.dataset.url ?? "", bodyOf(form));
  const url = response.headers.get("Location") ?? "";
  for (const box of all(document, "#found :checked", HTMLInputElement)) box.checked = false;
  for (;;) {
    /** @type {Progress} */
    const { state, total, done, unchanged, skipped, refused, refusals, error } = await response.json();
    if (mine !== opening) break;
    one(form, "fieldset").hidden = field(form, "go").hidden = true;
    Object.assign(bar, { hidden: false, max: Math.max(total, 1), value: done + unchanged + skipped + refused });
    [stop.hidden, stop.dataset.url] = [state !== "running", url];
    one(form, "h2").textContent = state === "running" ? "Under way…" : state.charAt(0).toUpperCase() + state.slice(1);
    one(form, ".consequence").textContent =
      state === "running" ? "It goes on if you close this. Commands shows its progress." : "";
    one(form, ".tally").textContent = [`${number(done)} of ${number(total)} done`]
      .concat(unchanged ? `${number(unchanged)} with nothing to do` : [], refused ? `${number(refused)} refused` : [])
      .concat(skipped ? `${number(skipped)} no longer matched` : [])
      .join(", ");
    one(form, ".complaint").textContent = error ?? refusals.slice(0, 3).join("\n");
    if (state !== "running") break;
    response = await call("GET", `${url}?wait=300ms`);
  }
  void refresh();
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const { open: id, bulk, close, method, url } = button.dataset;
  if (id) open(id, button);
  else if (bulk) void confirmBulk(button);
  else if (close !== undefined) button.closest("dialog")?.close();
  else if (method && url) {
    const done = `${button.textContent}: done`;
    button.disabled = true;
    void call(method, url)
      .then(
        () => toast(done),
        (error) => toast(words(error)),
      )
      .then(() => {
        button.disabled = false;
        return refresh();
      });
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.method) return;
  event.preventDefault();
  if (form.closest("#retention")) void attempt(form, () => setRetention(form));
  else if (!form.closest("#bulk")) void attempt(form, () => send(form));
  else if (!field(form, "go").hidden) void attempt(form, () => runBulk(form));
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  if (target.closest(".chips")) {
    sessionStorage.setItem("focus", target.id);
    target.form?.requestSubmit();
  }
  if (target.id === "tick-all")
    for (const box of all(document, "[name=ticked]", HTMLInputElement)) box.checked = target.checked;
});

// A chip loads the page again, and keeps the keyboard's place.
document.getElementById(sessionStorage.getItem("focus") ?? "")?.focus({ preventScroll: true });
sessionStorage.removeItem("focus");

// Only the filters in use go into the URL.
for (const form of all(document, "main form", HTMLFormElement)) {
  form.addEventListener("formdata", ({ formData }) => {
    const given = [...formData];
    for (const [name] of given) formData.delete(name);
    for (const [name, value] of given) if (value !== "") formData.append(name, value);
  });
}

document.addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    (event.target instanceof Element && event.target.matches("textarea, input:not([type=checkbox])"))
  )
    return;
  event.preventDefault();
  one(document, "#find").focus();
});
