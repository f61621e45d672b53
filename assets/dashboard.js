// Conveniences only: every page can be read, filtered and changed without this script.

/**
 * @param {string} tag
 * @param {...(Node | string)} children
 */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/**
 * Shows a bar's values on hover, on touch and with the arrow keys.
 * @param {Element} chart
 */
function explainBars(chart) {
  const plot = /** @type {SVGElement} */ (chart.querySelector("svg"));
  const tooltip = /** @type {HTMLElement} */ (chart.querySelector(".tooltip"));
  const legend = chart.querySelectorAll(".legend li");
  const bars = /** @type {SVGElement[]} */ ([...plot.querySelectorAll("[data-title]")]);
  /** @type {SVGElement | undefined} */
  let shown;

  /** @param {SVGElement} [bar] */
  function show(bar) {
    shown?.classList.remove("shown");
    shown = bar;
    tooltip.replaceChildren();
    if (!bar) return;
    bar.classList.add("shown");
    tooltip.append(
      element("p", element("b", bar.dataset.title ?? ""), element("b", bar.dataset.total ?? "")),
    );
    const segments = /** @type {SVGElement[]} */ ([...bar.querySelectorAll("[data-series]")]);
    for (const { dataset } of segments.reverse()) {
      const series = legend[Number(dataset.series)];
      const name = element("span", series.children[0].cloneNode(), series.textContent ?? "");
      tooltip.append(element("p", name, dataset.value ?? ""));
    }
    if (bar.dataset.marks) tooltip.append(element("small", bar.dataset.marks));
    const [frame, box] = [chart.getBoundingClientRect(), bar.getBoundingClientRect()];
    const fitsRight = box.right + tooltip.offsetWidth + 16 < frame.right;
    const left = fitsRight ? box.right + 8 : box.left - tooltip.offsetWidth - 8;
    tooltip.style.left = `${Math.max(left - frame.left, 0)}px`;
  }

  const open = () => shown?.dataset.href && location.assign(shown.dataset.href);
  for (const bar of bars) {
    bar.addEventListener("pointerenter", () => show(bar));
    bar.addEventListener("pointerup", (event) => event.pointerType === "mouse" && !event.button && open());
  }
  plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && show());
  plot.addEventListener("blur", () => show());
  plot.addEventListener("keydown", ({ key }) => {
    const index = shown ? bars.indexOf(shown) : -1;
    if (key === "ArrowRight") show(bars[(index + 1) % bars.length]);
    if (key === "ArrowLeft") show(bars.at(Math.max(index, 0) - 1));
    if (key === "Escape") show();
    if (key === "Enter") open();
  });
}

/**
 * Fetches a filter's values when it is first opened, and narrows them as one types.
 * @param {HTMLDetailsElement} menu
 * @param {string} address
 */
function offerChoices(menu, address) {
  const list = /** @type {HTMLElement} */ (menu.querySelector(".choices"));
  const input = /** @type {HTMLInputElement} */ (menu.querySelector("[type=search]"));
  function narrow() {
    const wanted = input.value.trim().toLowerCase();
    for (const link of list.querySelectorAll("a")) {
      link.hidden = !link.children[0].textContent?.toLowerCase().includes(wanted);
    }
  }
  menu.addEventListener("toggle", async () => {
    if (!menu.open) return;
    input.focus();
    if (list.querySelector("a")) return;
    const answer = await fetch(address).catch(() => undefined);
    if (answer?.ok) list.innerHTML = await answer.text();
    else list.replaceChildren(element("p", "The list did not load. Type a whole name, or reload the page."));
    narrow();
  });
  input.addEventListener("input", narrow);
  input.form?.addEventListener("submit", (event) => {
    const links = [...list.querySelectorAll("a")].filter((link) => !link.hidden);
    const best = links.find((link) => link.children[0].textContent === input.value.trim()) ?? links[0];
    if (!best) return;
    event.preventDefault();
    best.click();
  });
}

/** @param {Element} block */
function offerCopy(block) {
  const text = block.textContent ?? "";
  const button = element("button", "Copy");
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  });
  block.append(button);
}

const menus = /** @type {NodeListOf<HTMLDetailsElement>} */ (document.querySelectorAll("details.menu"));
for (const menu of menus) {
  if (menu.dataset.choices) offerChoices(menu, menu.dataset.choices);
  document.addEventListener("click", (event) => {
    menu.open &&= event.composedPath().includes(menu);
  });
  menu.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    menu.open = false;
    menu.querySelector("summary")?.focus();
  });
}
for (const form of document.forms) {
  const question = form.dataset.confirm;
  if (question) form.addEventListener("submit", (event) => confirm(question) || event.preventDefault());
}
document.querySelectorAll(".chart").forEach(explainBars);
// Browsers offer the clipboard only over HTTPS and on localhost.
if (navigator.clipboard) document.querySelectorAll(".copy").forEach(offerCopy);
// On a phone the sections scroll sideways.
for (const current of document.querySelectorAll("nav [aria-current], .switch [aria-current]")) {
  const strip = /** @type {Element} */ (current.closest("nav, .switch"));
  strip.scrollLeft = current.getBoundingClientRect().left - strip.clientWidth / 2;
}
