// Colours µNorman source, and marks its faults where they are.

const TOKEN = /;.*|"(?:\\.|[^"\\])*"?|[()[\]]|[^\s()[\]";]+|\s+/g;
const KEYWORD = /^(define|val|datatype|record|grant|script|under|if|and|or|let\*|begin|lambda|case|ask|call|consult|fail|catch|budget|workflow|par|check-.+)$/;
const KINDS = [
  [/^;/, "comment"], [/^"/, "string"], [/^[()[\]]/, "bracket"], [KEYWORD, "keyword"],
  [/^[A-Z]/, "type"], [/^(-?\d|[$'#])/, "literal"],
];

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function paint(into, source, faults) {
  const lines = source.split("\n").map((text, index) => {
    const here = faults.filter((fault) => fault.line === index + 1);
    const tone = here.every((fault) => fault.kind === "warning") ? "wait" : "bad";
    const line = element("div", here.length ? `line ${tone}` : "line");
    for (const { 0: token, index: column } of text.matchAll(TOKEN)) {
      const span = element("span", KINDS.find(([form]) => form.test(token))?.[1] ?? "", token);
      if (here.some((fault) => fault.column === column)) span.classList.add("at");
      line.append(span);
    }
    for (const { message, expected, found } of here.slice(0, 1)) {
      const why = expected === null ? message : `expected ${expected}, found ${found}`;
      line.append(element("span", "why", why.replace(/\s+/g, " ").slice(0, 100)));
    }
    return line;
  });
  into.replaceChildren(...lines);
}
