// The real clients of both browser protocols, behind one interface. Each line of input names a
// client and a method, and is answered by a line with what that client then shows.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { Chat } from "@ai-sdk/react";
import * as ai from "ai";

const complaints = [];
console.warn = (...words) => complaints.push(words.join(" "));
console.error = () => {}; // AG-UI's client logs the errors that it also throws.

class AiSdk {
  constructor(id, customer) {
    this.id = id;
    this.headers = { cookie: `customer=${customer}` };
    this.open([]);
  }
  open(messages) {
    this.chat = new Chat({
      id: this.id,
      messages,
      transport: new ai.DefaultChatTransport({
        headers: this.headers,
        fetch: (path, options) => fetch(this.server + path, options),
      }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onData: ({ type, data }) => this.passing.push([type.replace("data-", ""), data]),
      onFinish: () => this.finished?.(),
    });
    this.passing = [];
  }
  say = (text, url) =>
    this.chat.sendMessage({ text, files: url ? [{ type: "file", mediaType: "image/png", url }] : [] });
  retry = () => this.chat.regenerate();
  drop = () => this.chat.stop();
  reconnect = () => this.chat.resumeStream();
  async load() {
    const response = await fetch(`${this.server}/api/chat/${this.id}`, { headers: this.headers });
    if (!response.ok) throw new Error(await response.text());
    const messages = await response.json();
    this.open(messages.length ? await ai.validateUIMessages({ messages }) : []);
  }
  async reload() {
    await this.load();
    await this.reconnect();
  }
  async answer(...approvals) {
    const finished = new Promise((resolve) => (this.finished = resolve));
    for (const [n, { approval }] of this.waiting().entries()) {
      await this.chat.addToolApprovalResponse({ id: approval.id, approved: approvals[n] });
    }
    await finished;
  }
  waiting = () => (this.chat.lastMessage?.parts ?? []).filter((part) => part.state === "approval-requested");
  copy(other) {
    this.open(structuredClone(other.chat.messages));
  }
  view() {
    const shown = this.chat.messages.flatMap(({ role, parts }) =>
      parts.flatMap((part) => {
        if (part.type === "text") return [`${role}: ${part.text}`];
        if (part.type === "file") return [`file: ${part.url.split(",")[1]}`];
        if (part.type === "source-url") return [`source: ${part.title} ${part.url}`];
        if (part.type === "reasoning") return [`thinking: ${part.text}`];
        if (part.type === "data-answer") return part.data ? [`answer: ${JSON.stringify(part.data)}`] : [];
        const denied = part.state === "output-denied" ? "The call was not allowed." : undefined;
        const result = part.output ?? part.errorText ?? denied;
        return result === undefined ? [] : [`${ai.getToolName(part)}: ${result}`];
      }),
    );
    const waiting = this.waiting().map((part) => [ai.getToolName(part), part.input]);
    const cost = this.chat.lastMessage?.metadata?.cost;
    return { shown, waiting, cost, passing: this.passing, error: this.chat.error?.message };
  }
}

class AgUi {
  constructor(id, customer) {
    this.id = id;
    this.headers = { cookie: `customer=${customer}` };
    this.open([]);
  }
  open(initialMessages) {
    const through = (path, options) => fetch(this.server + path, options);
    const settings = { threadId: this.id, headers: this.headers, initialMessages };
    this.agent = new HttpAgent({ url: "/api/ag-ui", fetch: through, ...settings });
    this.passing = [];
  }
  async run(resume) {
    this.error = undefined;
    await this.agent.runAgent({ resume }, {
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onActivitySnapshotEvent: ({ event }) => void this.passing.push(["answer", event.content.value]),
      onCustomEvent: ({ event: { name, value } }) => {
        if (name === "spent") this.cost = value.cost;
        else this.passing.push([name, value]);
      },
    });
  }
  say(text, url) {
    const source = { type: "data", mimeType: "image/png", value: url?.split(",")[1] };
    const content = url ? [{ type: "image", source }, { type: "text", text }] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return this.moveOn();
  }
  moveOn() {
    const cancelled = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    return this.run(cancelled.length ? cancelled : undefined);
  }
  retry() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1));
    return this.moveOn();
  }
  drop = () => this.agent.abortRun();
  reconnect = () => this.run();
  reload() {
    this.open([]);
    return this.run();
  }
  load = this.reload;
  answer(...approvals) {
    const payloads = approvals.map((approved) => ({ status: "resolved", payload: { approved } }));
    return this.run(this.agent.pendingInterrupts.map(({ id }, n) => ({ interruptId: id, ...payloads[n] })));
  }
  copy(other) {
    this.open(structuredClone(other.agent.messages));
    this.agent.pendingInterrupts = other.agent.pendingInterrupts;
  }
  view() {
    const { messages, pendingInterrupts } = this.agent;
    const calls = messages.flatMap(({ toolCalls }) => toolCalls ?? []);
    const shown = messages.flatMap(({ role, content, toolCallId }) => {
      if (!content) return [];
      if (role === "tool") return [`${calls.find(({ id }) => id === toolCallId).function.name}: ${content}`];
      if (content.pages) return content.pages.map(({ title, url }) => `source: ${title} ${url}`);
      if (role === "activity") return [`answer: ${JSON.stringify(content.value)}`];
      if (Array.isArray(content)) {
        return content.map((part) => (part.source ? `file: ${part.source.value}` : `user: ${part.text}`));
      }
      return [`${role === "reasoning" ? "thinking" : role}: ${content}`];
    });
    const waiting = pendingInterrupts.map(({ metadata }) => [metadata.name, metadata.input]);
    return { shown, waiting, cost: this.cost, passing: this.passing, error: this.error };
  }
}

const clients = {};
for await (const line of createInterface({ input: process.stdin })) {
  const { name, protocol, chat, customer, server, method, values, waits } = JSON.parse(line);
  const client = (clients[name] ??= new { ai_sdk: AiSdk, ag_ui: AgUi }[protocol](chat, customer));
  client.server = server;
  let thrown;
  if (method === "finish") await client.working;
  else if (method === "copy") client.copy(clients[values[0]]);
  else if (method !== "view") {
    const working = Promise.resolve(client[method](...values)).catch((error) => (thrown = error.message));
    if (waits) await working;
    else client.working = working;
  }
  const view = client.view();
  console.log(JSON.stringify({ ...view, error: view.error ?? thrown ?? null, complaints: complaints.splice(0) }));
}
