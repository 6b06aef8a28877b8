// Compute, network and memory over time, before and after, with zoom.
{
  const canvas = byId("timeline");
  const [LEFT, RIGHT, LANE] = [76, 6, 26];
  const MEMORY = { top: 262, bottom: 372 };
  const sides = [{ ...data.before, label: "Before", top: 26 }, { ...data.after, label: "After", top: 136 }];
  const mostBytes = sides.flatMap((side) => side.memory).reduce((most, { bytes }) => Math.max(most, bytes), 1);
  // A limit far above the peak would flatten the curves.
  const ceiling = 1.08 * Math.max(mostBytes, data.limit < 2 * mostBytes ? data.limit : 0);
  let [from, to] = [0, data.horizon];
  let drag = null;

  const plotWidth = () => canvas.clientWidth - LEFT - RIGHT;
  const timeAt = (x) => from + ((x - LEFT) / plotWidth()) * (to - from);

  // The index of the first of `spans` that ends after `us`.
  function firstAfter(spans, us) {
    let [low, high] = [0, spans.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (spans[middle].end > us) high = middle;
      else low = middle + 1;
    }
    return low;
  }
  const visible = (spans) => spans.slice(firstAfter(spans, from), firstAfter(spans, to) + 1);

  const repaint = chart(canvas, (pen, width) => {
    const right = width - RIGHT;
    const scale = (right - LEFT) / (to - from);
    const x = (us) => clamp(LEFT + (us - from) * scale, LEFT, right);

    // Spans narrower than a pixel are drawn together, as densely as they fill it.
    function bars(spans, colourOf, top, height, opacity = 1) {
      const slivers = new Map();
      for (const span of visible(spans)) {
        const [left, length, colour] = [x(span.start), x(span.end) - x(span.start), colourOf(span)];
        if (length >= 1) {
          pen.box(colour, left, top, length > 4 && span.name ? length - 1 : length, height, opacity);
        } else if (length > 0) {
          const columns = slivers.get(colour) ?? slivers.set(colour, new Float32Array(width + 1)).get(colour);
          const [column, spill] = [Math.floor(left), Math.max(0, (left % 1) + length - 1)];
          columns[column] += length - spill;
          columns[column + 1] += spill;
        }
      }
      for (const [colour, columns] of slivers) {
        columns.forEach((filled, left) => filled && pen.box(colour, left, top, 1, height, opacity * Math.min(filled, 1)));
      }
    }

    function axis() {
      const rough = ((to - from) * 110) / (right - LEFT);
      const decade = 10 ** Math.floor(Math.log10(rough));
      const stride = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
      for (let count = Math.ceil(from / stride); count * stride <= to; count++) {
        const at = Math.round(x(count * stride));
        for (const { top } of sides) pen.box("line", at, top - 4, 1, 2 * LANE + 12);
        pen.box("line", at, MEMORY.top, 1, MEMORY.bottom - MEMORY.top + 5);
        pen.text("muted", tick(count * stride), at, MEMORY.bottom + 16, at > right - 30 ? "right" : "center");
      }
    }

    function streams({ label, top, step, runs, stalls, collectives }) {
      const network = top + LANE + 4;
      pen.text("text", label, 0, top - 16, "left", 600);
      pen.text("muted", `${time(step)}, ${counted(collectives.length, "collective")}`, LEFT, top - 16);
      pen.text("muted", "compute", 0, top + LANE / 2);
      pen.text("muted", "network", 0, network + LANE / 2);
      bars(runs, () => "compute", top, LANE);
      bars(stalls, () => "exposed", top, LANE);
      bars(collectives, (one) => one.kind, network, LANE);
      for (const one of visible(collectives).filter((one) => one.members)) {
        const [left, length] = [x(one.start), x(one.end) - x(one.start)];
        if (length > 10 + 8 * `${one.index}`.length) pen.text("card", one.index, left + length / 2, network + LANE / 2, "center", 600);
        if (one === selection.bucket) pen.box("text", left, network + LANE + 2, Math.max(length, 2), 3);
      }
    }

    function bound() {
      if (data.bound < from || data.bound > to) return;
      const [at, top] = [x(data.bound), sides[1].top];
      pen.line("text", [[at, top - 4], [at, top + 2 * LANE + 24]], { dash: [3, 3] });
      const onLeft = at > LEFT + 100;
      pen.text("muted", "lower bound", at + (onLeft ? -5 : 5), top + 2 * LANE + 19, onLeft ? "right" : "left");
    }

    function memory() {
      const y = (bytes) => MEMORY.bottom - (bytes / ceiling) * (MEMORY.bottom - MEMORY.top);
      pen.text("text", "Memory", 0, MEMORY.top - 16, "left", 600);
      pen.text("muted", "before", LEFT, MEMORY.top - 16);
      pen.text("accent", "after", LEFT + 48, MEMORY.top - 16);
      for (const bytes of [0, mostBytes / 2, mostBytes]) pen.text("muted", size(Math.round(bytes)), 0, y(bytes));
      pen.box("line", LEFT, MEMORY.bottom, right - LEFT, 1);
      for (const [side, colour] of [[sides[0], "compute"], [sides[1], "accent"]]) {
        const highest = new Map();
        for (const { start, end, bytes } of visible(side.memory).filter((one) => one.start <= to)) {
          for (let column = Math.round(x(start)); column <= Math.round(x(end)); column++) {
            highest.set(column, Math.max(highest.get(column) ?? 0, bytes));
          }
        }
        pen.line(colour, [...highest].map(([column, bytes]) => [column, y(bytes)]), { width: 1.5 });
      }
      if (data.limit === null) return;
      const isShown = data.limit <= ceiling;
      if (isShown) pen.line("exposed", [[LEFT, y(data.limit)], [right, y(data.limit)]], { dash: [5, 4] });
      pen.text("exposed", `limit ${size(data.limit)}${isShown ? "" : " (above the chart)"}`, LEFT + 86, MEMORY.top - 16);
    }

    axis();
    sides.forEach(streams);
    bound();
    memory();
    if (drag?.moved && !drag.pans) pen.box("accent", drag.start, 0, drag.now - drag.start, MEMORY.bottom, 0.15);
  });

  function show(start, length) {
    length = clamp(length, data.horizon * 1e-7, data.horizon);
    from = clamp(start, 0, data.horizon - length);
    to = from + length;
    repaint();
  }
  const zoom = (factor, around = (from + to) / 2) => show(around - (around - from) * factor, (to - from) * factor);
  const pan = (share) => show(from + share * (to - from), to - from);

  // What lies under the pointer, or within two pixels of it.
  function under({ offsetX, offsetY }) {
    const [us, slack] = [timeAt(offsetX), timeAt(2) - timeAt(0)];
    const find = (spans, near = slack) => [0, near]
      .map((reach) => [spans[firstAfter(spans, us - reach)], reach])
      .find(([span, reach]) => span?.start <= us + reach)?.[0];
    if (offsetX < LEFT) return {};
    if (offsetY > MEMORY.top) {
      const alive = sides.map((side) => [side.label, find(side.memory)]).filter(([, sample]) => sample);
      return { text: [`at ${time(us)}`, ...alive.map(([label, { bytes }]) => `${label}: ${size(bytes)}`)].join("\n") };
    }
    const side = sides.find(({ top }) => offsetY >= top && offsetY <= top + 2 * LANE + 4);
    if (!side) return {};
    if (offsetY > side.top + LANE) {
      const collective = find(side.collectives);
      return { collective, text: collective && describe(collective) };
    }
    const [stall, run] = [find(side.stalls, 0), find(side.runs)];
    if (stall) return { text: `the compute waits for ${time(stall.end - stall.start)}` };
    const others = run?.ops > 1 ? ` and ${counted(run.ops - 1, "more op")}` : "";
    return { text: run && `${shorten(run.name)}${others}\n${time(run.end - run.start)}` };
  }

  canvas.onpointerdown = (event) => {
    drag = { start: event.offsetX, now: event.offsetX, pans: event.shiftKey };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    showTooltip(event, drag ? "" : under(event).text);
    if (!drag) return;
    if (drag.pans) pan((drag.now - event.offsetX) / plotWidth());
    drag.now = event.offsetX;
    drag.moved ||= Math.abs(drag.now - drag.start) > 3;
    repaint();
  };
  canvas.onpointerup = (event) => {
    const { collective } = under(event);
    if (!drag?.moved && collective?.members) selection.set(collective);
    if (drag?.moved && !drag.pans) {
      const [start, end] = [drag.start, drag.now].map(timeAt).sort((a, b) => a - b);
      show(start, end - start);
    }
    drag = null;
  };
  canvas.onpointercancel = () => {
    drag = null;
    repaint();
  };
  canvas.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), timeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / plotWidth());
    else return;
    event.preventDefault();
  };
  canvas.onkeydown = ({ key }) => {
    const share = { ArrowLeft: -0.2, ArrowRight: 0.2 }[key];
    if (share) pan(share);
  };
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-reset").onclick = canvas.ondblclick = () => show(0, data.horizon);

  selection.addEventListener("change", () => {
    const { start, end } = selection.bucket ?? { start: from, end: to };
    const isHardToSee = end < from || start > to || end - start < (to - from) / 500;
    if (isHardToSee) show(start - 20 * (end - start), 41 * (end - start));
    repaint();
  });
  for (const kind of new Set(data.curves.map((curve) => curve.kind))) {
    document.querySelector(".legend").append(element("li", { style: `--swatch: var(--${kind})` }, kind));
  }
}

