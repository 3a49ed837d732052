import { useChat } from "@ai-sdk/react";
import { getToolName, isToolUIPart, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { createRoot } from "react-dom/client";

function Chat({ id, history }) {
  const { messages, status, error, sendMessage, addToolApprovalResponse } = useChat({
    id,
    messages: history,
    resume: true, // After a reload, follow the reply that is under way.
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const busy = status === "submitted" || status === "streaming";
  const send = (form) => void sendMessage({ text: form.get("text") });
  const stop = () => fetch(`/api/chat/${id}/stream`, { method: "DELETE" });

  return (
    <>
      <h1>Support</h1>
      {messages.map(({ id, role, parts, metadata }) => (
        <article key={id} className={role}>
          {parts.map((part, n) => <Part key={n} part={part} answer={addToolApprovalResponse} />)}
          {metadata?.cost > 0 && <small>${metadata.cost.toFixed(4)}</small>}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={send}>
        <input name="text" aria-label="Message" autoComplete="off" required />
        <button disabled={busy}>Send</button>
        <button type="button" disabled={!busy} onClick={stop}>Stop</button>
      </form>
    </>
  );
}

function Part({ part, answer }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "reasoning") return <details><summary>Thinking</summary>{part.text}</details>;
  if (!isToolUIPart(part)) return null;
  const reply = (approved) => () => answer({ id: part.approval.id, approved });
  return (
    <p className="call">
      <b>{getToolName(part)}</b> {Object.values(part.input).join(", ")}
      {part.state === "approval-requested" && (
        <>
          <button onClick={reply(true)}>Approve</button>
          <button onClick={reply(false)}>Deny</button>
        </>
      )}
      {part.state === "output-available" && " ✓"}
      {part.state === "output-denied" && " (denied)"}
      {part.state === "output-error" && ` (${part.errorText})`}
    </p>
  );
}

// The address names the conversation, so a reload finds it again.
location.hash ||= crypto.randomUUID();
const id = encodeURIComponent(location.hash.slice(1));
const root = createRoot(document.getElementById("chat"));
fetch(`/api/chat/${id}`).then(async (response) => {
  if (response.ok) root.render(<Chat id={id} history={await response.json()} />);
  else root.render(<p role="alert">{await response.text()}</p>);
});
