"use strict";
// The forward pass of model/forward.py, the guards of model/sparse/guards.py and the record of report/trace.py.
// A matrix is a list of Float32Array rows, so every result is rounded to float32 as NumPy's is.

class Refusal extends Error {}

function decodeWeights(stored) {
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer;
  return Object.fromEntries(Object.entries(stored).map(([name, { shape, places, values }]) => {
    const numbers = new Float32Array(bytes(values)); // with no `places`, the array is dense
    return [name, { shape, places: new Uint32Array(places === null ? numbers.keys() : bytes(places)), values: numbers }];
  }));
}

/** The non-zero entries of a weight, or of one head's part of it, as [row, column, value]. */
function entriesOf(weight, head = 0) {
  const width = weight.shape.at(-1), height = weight.shape.at(-2) ?? 1;
  weight.entries ??= [];
  return weight.entries[head] ??= Array.from(weight.places, (place, i) =>
    [Math.floor(place / width) - head * height, place % width, weight.values[i]],
  ).filter(([row]) => row >= 0 && row < height);
}

function rowOf(weight, wanted = 0) {
  const vector = new Float32Array(weight.shape.at(-1));
  for (const [row, column, value] of entriesOf(weight)) if (row === wanted) vector[column] = value;
  return vector;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const argmax = (numbers) => numbers.indexOf(largest(numbers));
const dot = (left, right) => left.reduce((total, number, i) => total + number * right[i], 0);
const add = (left, right) => left.map((row, position) => row.map((number, i) => number + right[position][i]));

function times(x, weight, bias, head = 0) {
  const entries = entriesOf(weight, head), offset = bias && rowOf(bias, head);
  return x.map((vector) => {
    const product = new Float64Array(weight.shape.at(-1));
    for (const [row, column, value] of entries) product[column] += vector[row] * value;
    return Float32Array.from(product).map((number, i) => number + (offset ? offset[i] : 0));
  });
}

function softmax(scores) {
  const top = largest(scores), weights = scores.map((score) => Math.exp(score - top)), total = sum(weights);
  return weights.map((weight) => weight / total);
}

/** By its series with positive terms. */
function erf(x) {
  if (Math.abs(x) > 5) return Math.sign(x);
  let total = 0;
  for (let term = x, n = 1; Math.abs(term) > 1e-12; n++) [total, term] = [total + term, term * 2 * x * x / (2 * n + 1)];
  return 2 / Math.sqrt(Math.PI) * Math.exp(-x * x) * total;
}

const solu = (row) => softmax(row).map((share, i) => share * row[i]);
const ACTIVATIONS = {
  relu: (row) => row.map((x) => Math.max(x, 0)),
  gelu: (row) => row.map((x) => 0.5 * x * (1 + erf(x / Math.SQRT2))),
  gelu_tanh: (row) => row.map((x) => 0.5 * x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)))),
  silu: (row) => row.map((x) => x / (1 + Math.exp(-x))),
  solu,
  solu_ln: solu,
};

class Network {
  constructor(data) {
    Object.assign(this, { data, architecture: data.architecture, weights: decodeWeights(data.weights) });
    this.first = Number(data.architecture.bos);
    // A model with edited weights refuses the inputs that the compiled one does.
    this.guardian = data.compiledWeights && new Network({ ...data, weights: data.compiledWeights, compiledWeights: null });
  }

  /** The record of one input. `tokens` index the vocabulary; `positions` has a list of IDs for each table.
   * With `changes`, as in Python, the unchanged run decides what is refused, and a broken assumption only warns. */
  trace(tokens, positions, changes = []) {
    const stages = this.forward(tokens, positions, changes);
    const judged = this.guardian || changes.length ? (this.guardian || this).forward(tokens, positions) : stages;
    const guard = this.data.guards.find((each) => this.breaks(each, judged));
    const sound = guard ? guard.stage : Infinity, last = sound + (guard?.kind === "width");
    const steps = stages.filter(({ step }) => step.stage <= last).map((stage) => this.describe(stage, sound));
    if (last > sound) steps.at(-1).crowded = { head: guard.head, most: guard.most, selected: this.selected(guard, judged) };
    return {
      tokens: tokens.map((token) => this.data.vocab[token]),
      steps,
      outputs: guard ? null : this.outputs(stages.at(-1).residual.slice(this.first)),
      refusal: guard ? guard.message : null,
      ...changes.length && { warning: this.warning(stages) },
    };
  }

  warning(stages) {
    const guard = this.data.guards.find((each) => this.breaks(each, stages));
    if (!guard) return null;
    return guard.kind === "width" ? crowdingText(guard, this.selected(guard, stages)) : `It is no longer so that ${guard.assumption}.`;
  }

  forward(tokens, positions, changes = []) {
    const { norm_first: normFirst, parallel } = this.architecture;
    let residual = this.embed(tokens, positions), blockInput, block;
    return this.data.steps.map((step) => {
      if (step.kind === "embedding") return { step, residual: residual = this.changed(residual, step.stage, changes) };
      const prefix = `blocks.${step.layer}.`, norm = prefix + (step.kind === "mlp" ? "ln2" : "ln1");
      if (step.layer !== block) [block, blockInput] = [step.layer, residual];
      const x = normFirst ? this.normalise(norm, parallel ? blockInput : residual) : residual;
      const { written, ...seen } = step.kind === "mlp" ? this.mlp(prefix, x) : this.attend(prefix, x, this.architecture.windows[step.layer] || Infinity);
      residual = normFirst ? add(residual, written) : this.normalise(norm, add(residual, written));
      residual = this.changed(residual, step.stage, changes);
      return { step, residual, ...seen };
    });
  }

  /** Overwrites the columns of variables that `stage` writes. A `value` is a number, or a place in their `values`. */
  changed(residual, stage, changes) {
    for (const { variable: { written, columns, values, code, offset }, position, value } of changes) {
      const vector = residual[position + this.first];
      if (written !== stage || !vector) continue;
      columns.forEach((column, i) => { vector[column] = !values.length ? value + offset : code ? code[value][i] : Number(i === value); });
    }
    return residual;
  }

  embed(tokens, positions) {
    const afterBos = (ids) => this.first ? [0, ...ids.map((id) => id + 1)] : ids;
    const tables = [tokens, ...(positions.length ? positions : [[...tokens.keys()]])];
    return ["W_E", "W_pos", "W_pos2"]
      .map((name, table) => this.weights[name] && afterBos(tables[table]).map((id) => rowOf(this.weights[name], id)))
      .filter(Boolean)
      .reduce(add);
  }

  normalise(name, x, norm = this.architecture.norm) {
    const epsilon = this.architecture.norm_epsilon;
    if (norm === "none") return x;
    const [gain, bias] = ["w", "b"].map((part) => this.weights[`${name}.${part}`]).map((weight) => weight && rowOf(weight));
    return x.map((vector) => {
      const mean = norm === "layer" ? sum(vector) / vector.length : 0, centred = vector.map((number) => number - mean);
      const size = Math.sqrt(dot(centred, centred) / vector.length + epsilon);
      return centred.map((number, i) => number / size * (gain?.[i] ?? 1) + (bias?.[i] ?? 0));
    });
  }

  rotate(x) {
    const base = this.architecture.rotary_base, stretch = this.weights.rotary_stretch?.values;
    return base === null ? x : x.map((vector, position) => vector.map((number, i) => {
      const half = vector.length / 2, angle = position * base ** (-(i % half) / half) / (stretch?.[i % half] ?? 1);
      return number * Math.cos(angle) + (i < half ? -vector[i + half] : vector[i - half]) * Math.sin(angle);
    }));
  }

  attend(prefix, x, window) {
    const weight = (name) => this.weights[`${prefix}attn.${name}`];
    const scores = [], patterns = [], bias = weight("b_O") && rowOf(weight("b_O"));
    let written = x.map((vector) => bias ?? new Float32Array(vector.length));
    const placed = this.weights.W_pos_qk ? add(x, x.map((_, position) => rowOf(this.weights.W_pos_qk, position))) : x;
    const isHidden = (row, column) => this.architecture.causal && (column > row || column <= row - window);
    for (let head = 0; head < weight("W_Q").shape[0]; head++) {
      const project = (letter, inputs) => times(inputs, weight(`W_${letter}`), weight(`b_${letter}`), head);
      const normalised = (name, rows) => weight(`${name}.w`) ? this.normalise(`${prefix}attn.${name}`, rows, "rms") : rows;
      const queries = this.rotate(normalised("q_norm", project("Q", placed)));
      const keys = this.rotate(normalised("k_norm", project("K", placed))), values = project("V", x);
      scores[head] = queries.map((query, row) => Float32Array.from(keys, (key, column) =>
        isHidden(row, column) ? -Infinity : Math.fround(dot(query, key)) / Math.fround(Math.sqrt(key.length))));
      patterns[head] = scores[head].map(softmax);
      const mixed = patterns[head].map((shares) =>
        values[0].map((_, i) => shares.reduce((total, share, key) => total + share * values[key][i], 0)));
      written = add(written, times(mixed, weight("W_O"), null, head));
    }
    return { written, scores, patterns };
  }

  mlp(prefix, x) {
    const layer = (name, inputs) => times(inputs, this.weights[`${prefix}mlp.W_${name}`], this.weights[`${prefix}mlp.b_${name}`]);
    const activate = ACTIVATIONS[this.architecture.activation];
    const gates = this.weights[`${prefix}mlp.W_gate`] && layer("gate", x);
    let hidden = layer("in", x).map((row, position) => gates ? activate(gates[position]).map((gate, i) => gate * row[i]) : activate(row));
    if (this.architecture.activation === "solu_ln") hidden = this.normalise(`${prefix}mlp.ln`, hidden, "layer");
    return { written: layer("out", hidden), hidden };
  }

  outputs(residual) {
    const { values, kind } = this.data.readout;
    const final = this.weights["ln_final.w"] ? this.normalise("ln_final", residual) : residual;
    return times(final, this.weights.W_U, this.weights.b_U).map((logits) => {
      if (!logits.every(Number.isFinite)) throw new Refusal("The model's output is not finite. Check its weights.");
      if (kind === "top") return values[argmax(logits)];
      if (kind === "set") return `{${values.filter((_, i) => logits[i] > 0).sort().join(", ")}}`;
      return largest(logits.slice(1)) > 0.5 ? values[argmax(logits.slice(1))] : logits[0];
    });
  }

  breaks(guard, stages) {
    const { residual } = stages.findLast(({ step }) => step.stage <= guard.stage);
    const [firsts, seconds] = guard.probes.map(({ columns, weights, bias }) =>
      residual.slice(1).map((vector) => Math.round(dot(weights, columns.map((column) => vector[column])) + bias)));
    if (guard.kind === "value") return firsts.some((reading) => reading !== 0);
    if (guard.kind === "pair") return guard.pairs.some(([a, b]) => firsts.includes(a) && seconds.includes(b));
    return this.selected(guard, stages).some((selected) => {
      const alike = firsts && selected.every((key) => firsts[key] !== 0 && firsts[key] === firsts[selected[0]]);
      return selected.length > guard.most && !alike;
    });
  }

  /** For each position, the positions that a guarded head scores about as high as BOS, or higher. */
  selected(guard, stages) {
    const { scores } = stages.find(({ step }) => step.stage === guard.stage + 1);
    return scores[guard.head].slice(1).map(([bos, ...row]) =>
      [...row.keys()].filter((key) => row[key] >= bos - this.data.selectedWithin));
  }

  describe({ step, residual, patterns, hidden }, sound) {
    const byName = (variables, read) => Object.fromEntries(variables.map((variable) => [variable.name, read(variable)]));
    const held = this.data.variables.filter((variable) => isHeld(variable, step.stage) && variable.written <= sound);
    const record = {
      step: step.title,
      variables: byName(held, (variable) => residual.slice(this.first).map((vector) => readVariable(variable, vector))),
    };
    if (patterns) {
      record.attention = patterns.map((pattern) =>
        pattern.slice(this.first).map((row) => Array.from(row, (share) => Math.round(share * 1000) / 1000)));
    }
    if (hidden) {
      const made = this.data.variables.filter(({ written, neurons }) => written === step.stage && neurons);
      record.neurons = byName(made, ({ neurons }) => hidden.slice(this.first).map((row) => this.firing(row, ...neurons)));
    }
    return record;
  }

  firing(hidden, start, stop) {
    const found = [...hidden.keys()].slice(start, stop).filter((neuron) => hidden[neuron] > this.data.noticeable);
    return found.length > 3 ? `${found.length} fire` : found.map((neuron) => `#${neuron}`).join(" ") || "-";
  }
}

/** `crowding_text` of report/crowding.py. */
function crowdingText({ plain }, selected) {
  const widest = selected.reduce((most, row) => row.length > most.length ? row : most);
  return plain.replace("{count}", widest.length).replace("{positions}", `${widest.slice(0, -1).join(", ")} and ${widest.at(-1)}`);
}

const isHeld = ({ written, erased }, stage) => written <= stage && (erased === null || stage < erased);

function readVariable({ columns, values, code, offset }, vector) {
  const held = columns.map((column) => vector[column]), size = dot(held, held);
  if (!values.length) return held[0] - offset;
  const nearness = code ? code.map((word) => 2 * dot(word, held) - dot(word, word)) : held.map((number) => 2 * number - 1);
  return size - largest(nearness) < 0.1 ? values[argmax(nearness)] : "?";
}

/** The vocabulary indices that a line spells. Tokens may hold spaces and commas, so the longest match wins. */
function parseTokens(text, { spellings, vocabSummary, architecture, hasOnlyLetters, numbers }) {
  const longestFirst = [...spellings.keys()].sort((a, b) => spellings[b].length - spellings[a].length);
  const tokens = [];
  let rest = text.trim();
  if (!spellings.some((spelling) => /[[\]()]/.test(spelling))) rest = rest.replace(/^[[(]\s*|\s*[\])]$/g, "");
  const isOneWord = !/\s/.test(rest); // otherwise the spaces are the separators
  while (rest) {
    const endsThere = (length) => (hasOnlyLetters && isOneWord) || /^(?:[\s,;]|$)/.test(rest.slice(length));
    const token = longestFirst.find((i) => rest.startsWith(spellings[i]) && endsThere(spellings[i].length));
    const [word] = rest.split(/[\s,;]/), number = numbers.indexOf(Number(word.replace("\u2212", "-"))); // 0.50 is 0.5
    if (token === undefined && word && number < 0) {
      throw new Refusal(`Unknown token '${word}'. Use tokens of the vocabulary: ${vocabSummary}.`);
    }
    if (token !== undefined || word) tokens.push(token ?? number);
    rest = rest.slice(token === undefined ? word.length || 1 : spellings[token].length).trimStart();
  }
  if (!tokens.length || tokens.length > architecture.max_len) {
    throw new Refusal(`The input has ${tokens.length} tokens. Give 1 to ${architecture.max_len}.`);
  }
  return tokens;
}

function parsePositions(text, length, size) {
  const words = text.split(/[\s,;]+/).filter(Boolean);
  if (words.length !== length || !words.every((word) => /^\d+$/.test(word) && Number(word) < size)) {
    throw new Refusal(`Give ${length} position IDs, one for each token, from 0 to ${size - 1}.`);
  }
  return words.map(Number);
}
