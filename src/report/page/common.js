// The data, and what every part of the page needs. Text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

for (const side of [data.before, data.after]) {
  side.runs = side.runs.map(([start, end, name, ops]) => ({ start, end, name, ops }));
  side.stalls = side.stalls.map(([start, end]) => ({ start, end }));
  side.memory = side.memory.map(([start, bytes], at, all) => ({ start, end: all[at + 1]?.[0] ?? side.step, bytes }));
  side.collectives = side.collectives.map(([start, end, name, curve, bytes, count, exposed], index) => (
    { start, end, name, curve: data.curves[curve], kind: data.curves[curve].kind, bytes, count, exposed, index }));
}
const buckets = data.after.collectives;
for (const bucket of buckets) {
  bucket.members = data.members[bucket.index].map(([name, parameter, offset, bytes, repeats]) => (
    { name, parameter, offset, bytes, repeats }));
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

function time(us) {
  if (us < 1e3) return `${us.toFixed(1)} us`;
  return us < 1e7 ? `${(us / 1e3).toFixed(2)} ms` : `${(us / 1e6).toFixed(2)} s`;
}

function size(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTPE"[power - 1]}iB` : `${bytes} B`;
}

// An axis label: as many digits as it needs, and no more.
function tick(us) {
  const [unit, name] = us >= 1e6 ? [1e6, "s"] : us >= 1e3 ? [1e3, "ms"] : [1, "us"];
  return `${Number((us / unit).toPrecision(10))} ${name}`;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const shorten = (name) => (name.length > 160 ? `${name.slice(0, 80)}…${name.slice(-80)}` : name);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function describe(collective) {
  const { members, index, name, kind, bytes, count, start, end, exposed } = collective;
  return [
    members ? `bucket ${index}` : shorten(name),
    `${kind} of ${counted(count, "tensor")}, ${size(bytes)}`,
    `takes ${time(end - start)}, ${time(exposed)} of it exposed`,
  ].join("\n");
}

function showTooltip(event, text) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !text;
  tooltip.textContent = text;
  tooltip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

// Keeps `canvas` painted by `paint(pen, width, height)`, and returns a function that asks for a repaint.
function chart(canvas, paint) {
  let pending = false;
  const style = getComputedStyle(canvas);
  const context = canvas.getContext("2d");
  const colours = new Map();
  const colour = (name) => colours.get(name) ?? colours.set(name, style.getPropertyValue(`--${name}`)).get(name);
  const pen = {
    context,
    box(name, left, top, width, height, opacity = 1) {
      Object.assign(context, { fillStyle: colour(name), globalAlpha: opacity });
      context.fillRect(left, top, width, height);
    },
    line(name, points, { width = 1, dash = [] } = {}) {
      Object.assign(context, { strokeStyle: colour(name), lineWidth: width, globalAlpha: 1 });
      context.setLineDash(dash);
      context.beginPath();
      for (const [x, y] of points) context.lineTo(x, y);
      context.stroke();
    },
    dot(name, x, y, filled) {
      const [fillStyle, strokeStyle] = (filled ? [name, "card"] : ["card", "muted"]).map(colour);
      Object.assign(context, { fillStyle, strokeStyle, lineWidth: 1, globalAlpha: 1 });
      context.setLineDash([]);
      context.beginPath();
      context.arc(x, y, filled ? 5 : 3, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    },
    text(name, words, x, y, textAlign = "left", weight = 400) {
      const font = `${weight} 12px system-ui, sans-serif`;
      Object.assign(context, { fillStyle: colour(name), globalAlpha: 1, font, textAlign, textBaseline: "middle" });
      context.fillText(words, x, y);
    },
  };
  function repaint() {
    if (pending) return;
    pending = true;
    requestAnimationFrame(() => {
      pending = false;
      colours.clear();
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      context.scale(devicePixelRatio, devicePixelRatio);
      paint(pen, canvas.clientWidth, canvas.clientHeight);
    });
  }
  new ResizeObserver(repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  canvas.onpointerleave = (event) => showTooltip(event, "");
  return repaint;
}

// The bucket whose members are shown, which every chart marks.
const selection = Object.assign(new EventTarget(), {
  bucket: null,
  set(bucket) {
    this.bucket = bucket;
    this.dispatchEvent(new Event("change"));
  },
});

