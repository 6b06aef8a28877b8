// The buckets with their members, and the refused merges. Only one page of a list is in the document.
{
  const PAGE = 25;
  const pressable = (action) => ({ tabindex: 0, onclick: action, onkeydown: ({ key }) => key === "Enter" && action() });
  const cells = (columns, item) => columns.map(({ style = "number", value }) => element("td", { class: style }, value(item)));

  // A table of `items` that opens at the one with index `start`.
  function pagedTable(columns, items, { start = 0, rows = (item) => [element("tr", {}, ...cells(columns, item))] } = {}) {
    const headings = columns.map(({ title, style = "number", heading }) => (
      element("th", { class: style === "number" ? style : "", ...heading }, title)));
    const [body, pager] = [element("tbody", {}), element("div", { class: "pager" })];
    function turnTo(first) {
      const end = Math.min(first + PAGE, items.length);
      const button = (label, target) => Object.assign(
        element("button", { onclick: () => turnTo(target) }, label), { disabled: target < 0 || target >= items.length });
      body.replaceChildren(...items.slice(first, end).flatMap(rows));
      pager.replaceChildren(`${first + 1} to ${end} of ${items.length}`, button("Previous", first - PAGE), button("Next", first + PAGE));
    }
    turnTo(start - (start % PAGE));
    const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
    return element("div", {}, table, items.length > PAGE ? pager : "");
  }

  let order = "index";
  const sortable = (key) => ({
    "aria-sort": key === order && key !== "index" ? "descending" : "none",
    ...pressable(() => { order = key; showBuckets(); }),
  });
  const label = (member) => shorten(member.parameter ?? member.name);
  const kind = (bucket) => element("span", { class: "kind", style: `--swatch: var(--${bucket.kind})` }, bucket.kind);
  const firstToLast = ({ members }) => [...new Set([members[0], members.at(-1)])].map(label).join(" … ");
  const memberColumns = [
    { title: "Tensor", style: "name", value: (member) => member.name },
    { title: "Parameter", style: "name", value: (member) => member.parameter ?? "" },
    { title: "Offset", value: (member) => member.offset.toLocaleString("en") },
    { title: "Size per segment", value: (member) => size(member.bytes) },
    { title: "Repeats dropped", value: (member) => member.repeats || "–" },
  ];

  function showBuckets(around = null) {
    const columns = [
      { title: "Bucket", value: (bucket) => bucket.index, heading: sortable("index") },
      { title: "Kind", style: "", value: kind },
      { title: "Members", value: (bucket) => bucket.count, heading: sortable("count") },
      { title: "Size", value: (bucket) => size(bucket.bytes), heading: sortable("bytes") },
      { title: "Start", value: (bucket) => time(bucket.start) },
      { title: "End", value: (bucket) => time(bucket.end) },
      { title: "Exposed", value: (bucket) => (bucket.exposed ? time(bucket.exposed) : "–"), heading: sortable("exposed") },
      { title: "First … last", style: "name", value: firstToLast },
    ];
    const wanted = byId("search").value.trim().toLowerCase();
    const matches = (member) => [member.name, member.parameter].some((name) => name?.toLowerCase().includes(wanted));
    const found = buckets.filter((bucket) => bucket.members.some(matches));
    if (order !== "index") found.sort((a, b) => b[order] - a[order]);
    function rows(bucket) {
      const isOpen = bucket === selection.bucket;
      const toggle = () => { lastToggled = bucket; selection.set(isOpen ? null : bucket); };
      const row = element("tr", { "data-bucket": bucket.index, "aria-expanded": isOpen, ...pressable(toggle) }, ...cells(columns, bucket));
      if (!isOpen) return [row];
      const members = pagedTable(memberColumns, bucket.members.filter(matches));
      return [row, element("tr", { class: "members" }, element("td", { colspan: columns.length }, members))];
    }
    byId("buckets").replaceChildren(found.length
      ? pagedTable(columns, found, { start: Math.max(found.indexOf(around), 0), rows })
      : element("p", { class: "hint" }, buckets.length ? "No bucket holds such a tensor." : "The graph has no collectives."));
  }

  let lastToggled = null;
  selection.addEventListener("change", () => {
    const bucket = selection.bucket ?? lastToggled;
    // A bucket picked in a chart must show, whatever was searched for.
    if (bucket !== lastToggled) byId("search").value = "";
    showBuckets(bucket);
    document.querySelector(`[data-bucket="${bucket.index}"]`).focus();
    lastToggled = null;
  });
  byId("search").oninput = () => showBuckets();
  showBuckets();

  const refusalColumns = [
    { title: "Collective", style: "name", value: ([member]) => member },
    { title: "Did not join", style: "name", value: ([, other]) => other ?? "any other" },
  ];
  const reasons = Object.entries(data.refusals).map(([reason, pairs]) => element(
    "details", pairs.length <= 10 ? { open: "" } : {},
    element("summary", {}, `${counted(pairs.length, "merge")}: ${reason}`),
    pagedTable(refusalColumns, pairs)));
  byId("refusals").append(...(reasons.length ? reasons : [element("p", { class: "hint" }, "None: every merge that the strategy wanted was made.")]));
}
