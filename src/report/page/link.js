// Each link's curve on logarithmic axes, with the collectives on it.
{
  const canvas = byId("link");
  const [LEFT, BOTTOM] = [56, 24];
  const curves = data.curves.filter((curve) => curve.points);
  const collectives = [...data.before.collectives, ...buckets].filter((one) => one.curve.points);
  const bytesOf = (one) => Math.max(one.bytes, 1);
  const least = collectives.reduce((least, one) => Math.min(least, bytesOf(one) / 2), 1024);
  const most = collectives.reduce((most, one) => Math.max(most, bytesOf(one) * 4), 1 << 26);
  let dots = [];

  // Straight between the points, flat below the first and proportional beyond the last.
  function timeOn({ points }, bytes) {
    const next = points.findIndex(([measured]) => measured >= bytes);
    if (next === 0) return points[0][1];
    const [[fromBytes, fromUs], [toBytes, toUs]] = next < 0 ? [[0, 0], points.at(-1)] : points.slice(next - 1, next + 1);
    return fromUs + ((toUs - fromUs) * (bytes - fromBytes)) / (toBytes - fromBytes);
  }

  const repaint = chart(canvas, (pen, width, height) => {
    const log = (us) => Math.log10(Math.max(us, 0.01));
    const decades = curves.flatMap((curve) => [least, most].map((bytes) => log(timeOn(curve, bytes))));
    const [low, high] = decades.length ? [Math.floor(Math.min(...decades) - 0.05), Math.max(...decades) + 0.1] : [0, 3];
    const x = (bytes) => LEFT + (Math.log(bytes / least) / Math.log(most / least)) * (width - LEFT - 4);
    const y = (us) => 8 + ((high - log(us)) / (high - low)) * (height - BOTTOM - 8);

    for (let decade = low; decade <= high; decade++) {
      pen.box("line", LEFT, Math.round(y(10 ** decade)), width - LEFT, 1);
      pen.text("muted", tick(10 ** decade), LEFT - 8, y(10 ** decade), "right");
    }
    const stride = x(32) - x(1) > 60 ? 32 : 1024;
    for (let bytes = 1; bytes <= most; bytes *= stride) {
      if (bytes < least) continue;
      pen.box("line", Math.round(x(bytes)), 0, 1, height - BOTTOM + 4);
      pen.text("muted", size(bytes).replace(".0", ""), x(bytes), height - 8, x(bytes) > width - 24 ? "right" : "center");
    }
    for (const curve of curves) {
      const [first, last] = [curve.points[0], curve.points.at(-1)].map(([bytes]) => clamp(bytes, least, most));
      for (const [from, to, dash] of [[least, first, [4, 4]], [first, last, []], [last, most, [4, 4]]]) {
        const sizes = Array.from({ length: 201 }, (_, at) => from * (to / from) ** (at / 200));
        pen.line(curve.kind, sizes.map((bytes) => [x(bytes), y(timeOn(curve, bytes))]), { width: 1.5, dash });
      }
    }

    // Collectives of one size on one curve share a dot; a bucket's lies on top.
    const places = new Map();
    for (const one of collectives) {
      const dot = { one, x: x(bytesOf(one)), y: y(timeOn(one.curve, one.bytes)) };
      const place = [Math.round(dot.x), Math.round(dot.y), !one.members].join();
      places.set(place, { ...dot, alike: (places.get(place)?.alike ?? 0) + 1 });
    }
    dots = [...places.values()];
    for (const dot of dots) pen.dot(dot.one.kind, dot.x, dot.y, dot.one.members);
    const chosen = selection.bucket;
    if (chosen) pen.dot("text", x(bytesOf(chosen)), y(timeOn(chosen.curve, chosen.bytes)), true);
  });

  const under = ({ offsetX, offsetY }) => dots.findLast((dot) => Math.hypot(dot.x - offsetX, dot.y - offsetY) < 6);
  canvas.onpointermove = (event) => {
    const dot = under(event);
    const others = dot?.alike > 1 ? `\nand ${dot.alike - 1} more of about this size` : "";
    showTooltip(event, dot && `${describe(dot.one)}\non ${shorten(dot.one.curve.link)}${others}`);
  };
  canvas.onclick = (event) => under(event)?.one.members && selection.set(under(event).one);
  selection.addEventListener("change", repaint);
}

