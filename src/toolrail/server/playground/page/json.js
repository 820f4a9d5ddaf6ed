// JSON that keeps every digit: a page about exact values must not round an id.

export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && context && String(value) !== context.source;
    return isRounded && context.source.length > 15 ? JSON.rawJSON(context.source) : value;
  });
}

export const isContainer = (value) =>
  value !== null && typeof value === "object" && !JSON.isRawJSON?.(value);

/** Indented, with whatever fits in `width` on one line. `spell` writes a scalar. */
export function pretty(value, { width = 60, step = "  ", spell = JSON.stringify } = {}) {
  const write = (item, indent, used) => {
    if (!isContainer(item)) return spell(item);
    const isList = Array.isArray(item);
    const [open, close] = isList ? "[]" : "{}";
    const parts = Object.entries(item).map(([key, inner]) => {
      const label = isList ? "" : `${JSON.stringify(key)}: `;
      return label + write(inner, indent + step, label.length);
    });
    const line = open + parts.join(", ") + close;
    const fits = !line.includes("\n") && indent.length + used + line.length <= width;
    if (fits || !parts.length) return line;
    return `${open}\n${parts.map((part) => indent + step + part).join(",\n")}\n${indent}${close}`;
  };
  return write(value, "", 0);
}
