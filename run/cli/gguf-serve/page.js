// What a model or a user wrote reaches the page only as text nodes and as textContent.
const byId = (id) => document.getElementById(id);
const column = (id, figure) => ({
  figure, // The KLD that has the reference model as its reference.
  section: byId(id),
  select: byId(id).querySelector("select"),
  reply: byId(id).querySelector(".reply"),
  summary: byId(id).querySelector(".summary"),
});
const columns = [column("file", "kld"), column("reference", "reverse_kld")];
const modelOf = ({ select }) => models[select.selectedIndex];
let models = [];
let running = null;

async function call(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  const { error } = await response.json();
  throw Object.assign(new Error(error.message), { status: response.status, param: error.param });
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was closed.");
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const part of parts) {
      if (part === "data: [DONE]") return;
      const event = JSON.parse(part.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function tell(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

const percent = (logprob) => `${(100 * Math.exp(logprob)).toPrecision(3)}%`;

// Tokens that make one character share a span, which has the figures of the one that strays most.
function tokenPainter(own, otherName) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let worst = null;
  return (entry) => {
    if (!worst || entry[own.figure] > worst[own.figure]) worst = entry;
    const text = decoder.decode(new Uint8Array(entry.bytes), { stream: true });
    if (!text) return;
    const span = own.reply.appendChild(document.createElement("span"));
    const { token, logprob, other_logprob: other, other_top: top, [own.figure]: kld } = worst;
    span.textContent = text;
    span.dataset.kld = kld;
    span.style.setProperty("--strength", 0.85 * Math.min(Math.max(Math.log10(kld) / 3 + 1, 0), 1) ** 2);
    span.classList.toggle("marker", entry.is_control);
    span.classList.toggle("differs", top.token !== token);
    span.title = `${JSON.stringify(token)}: KLD ${kld.toPrecision(2)}. ${percent(logprob)} here, and ${percent(other)} in ${otherName}`;
    if (top.token !== token) span.title += `, which prefers ${JSON.stringify(top.token)} (${percent(top.logprob)})`;
    worst = null;
  };
}

async function stream(own, path, request) {
  const response = await call(path, { method: "POST", body: JSON.stringify(request), signal: running.signal });
  const paint = tokenPainter(own, request.compare_with);
  let count = 0, sum = 0, same = 0, ending = "";
  for await (const { choices: [choice], usage } of events(response)) {
    for (const entry of choice?.comparison ?? []) {
      paint(entry);
      count += 1;
      sum += entry[own.figure];
      same += entry.other_top.token === entry.token;
    }
    if (choice && !request.compare_with)
      own.reply.append(choice.delta?.reasoning_content ?? "", choice.delta?.content ?? choice.text ?? "");
    if (choice?.finish_reason === "length") ending = " (cut short)";
    const figures = count ? `, mean KLD ${(sum / count).toPrecision(2)}, ${same} of them the other model's first choice` : "";
    own.summary.textContent = `${usage?.completion_tokens ?? (count || "…")} tokens${ending}${figures}`;
  }
}

// Models that cannot be compared still answer, without colours.
async function answer(own, other, path, request) {
  request = { ...request, model: modelOf(own).id };
  try {
    if (!other) return await stream(own, path, request);
    await stream(own, path, { ...request, compare_with: modelOf(other).id }).catch((error) => {
      if (error.param !== "compare_with") throw error;
      tell(`No colours: ${error.message}.`);
      return stream(own, path, request);
    });
  } catch (error) {
    const isStopped = error.name === "AbortError";
    own.summary.textContent = isStopped ? `${own.summary.textContent} (stopped)` : error.message;
    own.summary.classList.toggle("failed", !isStopped);
  }
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

async function question() {
  const text = byId("prompt").value;
  const picture = !byId("attach").hidden && byId("picture").files[0];
  if (!byId("chat").checked) return ["v1/completions", { prompt: text }];
  const content = picture ? [{ type: "image_url", image_url: { url: await dataUrl(picture) } }, { type: "text", text }] : text;
  return ["v1/chat/completions", { messages: [{ role: "user", content }] }];
}

async function send() {
  const shown = columns.filter(({ section }) => !section.hidden);
  const [path, input] = await question();
  const request = {
    ...input,
    temperature: byId("temperature").valueAsNumber,
    max_tokens: byId("length").valueAsNumber,
    seed: Math.floor(Math.random() * 2 ** 31), // One for both, so that they part only where the models do.
    stream: true,
    stream_options: { include_usage: true },
  };
  for (const own of shown) {
    own.reply.replaceChildren();
    own.summary.textContent = "Waiting…";
    own.summary.classList.remove("failed");
  }
  await Promise.all(shown.map((own, i) => answer(own, shown[1 - i], path, request)));
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function offerWhatBothTake() {
  const allTake = (what) => columns.every((own) => modelOf(own).capabilities.includes(what));
  const chat = byId("chat");
  if (chat.disabled === allTake("chat")) chat.checked = allTake("chat");
  chat.disabled = !allTake("chat");
  byId("attach").hidden = !chat.checked || !allTake("images");
}

// The reference is a checkpoint, or else the largest file.
async function connect() {
  const { data } = await (await call("v1/models")).json();
  models = data.filter(({ capabilities }) => capabilities.includes("completions"));
  byId("login").hidden = true;
  tell(models.length ? "" : "None of the models generates text. Use /v1/embeddings or /v1/rerank.");
  if (!models.length) return;
  const reference = models.reduce((a, b) => ((b.is_checkpoint - a.is_checkpoint || b.bytes - a.bytes) > 0 ? b : a));
  const chosen = [models.find((model) => model !== reference) ?? reference, reference];
  columns.forEach(({ select }, i) => {
    select.replaceChildren(...models.map(({ id, bytes }) => new Option(`${id} (${Math.ceil(bytes / 1e6)} MB)`, id)));
    select.selectedIndex = models.indexOf(chosen[i]);
  });
  columns[1].section.hidden = byId("legend").hidden = models.length < 2;
  byId("ask").hidden = byId("replies").hidden = false;
  offerWhatBothTake();
}

function failToConnect(error) {
  byId("login").hidden = error.status !== 401;
  tell(error.status === 401 && !byId("key").value ? "" : error.message);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  connect().catch(failToConnect);
});
byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) return;
  tell("");
  setRunning(new AbortController());
  send().catch((error) => tell(error.message)).finally(() => setRunning(null));
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("replies").addEventListener("pointerover", ({ target }) => {
  if (target.title) byId("details").textContent = target.title;
});
for (const control of [byId("chat"), ...columns.map(({ select }) => select)]) control.addEventListener("change", offerWhatBothTake);
connect().catch(failToConnect);
