const form = document.getElementById("filter");
const panels = [...document.querySelectorAll("#cases .case")];
const words = new Map();

function textOf(panel) {
  if (!words.has(panel)) words.set(panel, panel.textContent.toLowerCase());
  return words.get(panel);
}

function filter() {
  const keys = [...form.querySelectorAll("select")].map((menu) => menu.value).filter(Boolean);
  const query = form.elements.query.value.trim().toLowerCase();
  for (const panel of panels) {
    const own = panel.dataset.keys.split(" ");
    panel.hidden = !keys.every((key) => own.includes(key)) || !(!query || textOf(panel).includes(query));
  }
  form.elements.shown.value = `${panels.filter((panel) => !panel.hidden).length} of ${panels.length}`;
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const link of document.querySelectorAll("a[data-tag]")) {
    link.addEventListener("click", () => {
      form.reset();
      form.elements.tag.value = link.dataset.tag;
      filter();
    });
  }
  filter();
}
