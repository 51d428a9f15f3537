// Answering a prompt token by token, with the descriptions of report/generation.py.

function readPrompt(text, { generation: { forms, digits, largest, text: example }, vocab }) {
  const typed = text.replace(/\s/g, "").replace(/=$/, ""), shape = typed.replace(/\d/g, "#");
  const isKnown = Object.hasOwn(forms, shape) && [...typed.replace(/\D/g, "")].every((digit) => digits.includes(digit));
  if (!isKnown || typed.includes("#")) {
    throw new Refusal(`The page reads prompts like ${example}, with up to ${largest} digits in a number. ` +
      "For any other, run rasp-anchor explain with it.");
  }
  const { slots, positions } = forms[shape];
  return { tokens: slots.map(({ token, character }) => token ?? vocab.indexOf(typed[character])), positions };
}

function writeAnswer(response, { backwards, part }) {
  const digits = (backwards ? response.toReversed() : response).join("");
  return { all: digits, number: digits.replace(/^0+/, "") || digits.slice(0, 1), last: digits.slice(-1) }[part];
}

/** Feeds each output back in, until the end token. Gives the last pass's record, and the reply. */
function generate(network, prompt, changes) {
  const { generation: { end, writing }, vocab, architecture } = network.data, tokens = [...prompt.tokens];
  const tables = architecture.position_ids.length ? prompt.positions : [];
  for (;;) {
    const trace = network.trace(tokens, tables.map((ids) => ids.slice(0, tokens.length)), changes);
    const next = trace.outputs?.at(-1), ended = next === end;
    if (ended || !vocab.includes(next) || tokens.length === prompt.positions[0].length) {
      const response = [...trace.tokens.slice(prompt.tokens.length), ...ended || trace.refusal ? [] : [next]];
      return { trace, reply: { answer: writeAnswer(response, writing), start: prompt.tokens.length, ended } };
    }
    tokens.push(vocab.indexOf(next));
  }
}

/** A causal model's record for the first `length` tokens. Outputs before `start` answer nothing. */
function shortened(trace, length, start) {
  const cut = (cells) => cells.slice(0, length);
  const cutEach = (rows) => rows && Object.fromEntries(Object.entries(rows).map(([name, cells]) => [name, cut(cells)]));
  const steps = trace.steps.map((step) => ({
    ...step, variables: cutEach(step.variables), neurons: cutEach(step.neurons),
    attention: step.attention?.map((pattern) => cut(pattern).map((row) => row.slice(0, row.length - pattern.length + length))),
  }));
  return { ...trace, tokens: cut(trace.tokens), steps, outputs: cut(trace.outputs).map((held, position) => position < start - 1 ? "-" : held) };
}
