// Reads a message of any of the three formats as a list of parts:
//   text and reasoning {text}, media {label}, call {id, name, input}, result {id, parts, failed},
//   and other {label, value} for what is not known here.
// The formats use different names for different things, so one reader serves them all.

import { asText } from "./json.js";
import { count, dotted } from "./words.js";

const list = (value) => (Array.isArray(value) ? value : []);

export function partsOf(message) {
  if (message.role === "tool" || message.role === "function") {
    return [result(message.tool_call_id, message.content)];
  }
  if (!message.role) return [fromItem(message)];
  const thought = message.reasoning_content || message.reasoning;
  const calls = [...list(message.tool_calls), message.function_call].filter(Boolean);
  const parts = [
    thought && { kind: "reasoning", text: asText(thought) },
    ...fromContent(message.content),
    message.refusal && { kind: "text", text: asText(message.refusal) },
    message.audio && media("Audio"),
    ...calls.map((item) => call(item.id, item.function ?? item.custom ?? item)),
  ].filter(Boolean);
  return parts.length || (message.type ?? "message") === "message" ? parts : [other(message)];
}

/** In a prompt, messages come without the role that the service derives for events. */
export function roleOf(message, parts) {
  // The results of a provider's own tools are part of its reply.
  if (message.role !== "assistant" && parts.some(({ kind }) => kind === "result")) return "tool";
  return message.role === "developer" ? "system" : (message.role ?? "assistant");
}

/** An item of the Responses API that is not a message. */
function fromItem(item) {
  const type = asText(item.type);
  if (type === "reasoning") {
    const blocks = [...list(item.summary), ...list(item.content)];
    return { kind: "reasoning", text: blocks.map((block) => asText(block?.text)).join("\n\n") };
  }
  if (!("call_id" in item) || item.execution === "server") return other(item);
  if (type.endsWith("_output")) return result(item.call_id, item.output ?? item.tools);
  return call(item.call_id, { name: type, input: item.action ?? item.operation, ...item });
}

function fromContent(content) {
  if (content == null || content === "") return [];
  return (Array.isArray(content) ? content : [content]).map(fromBlock);
}

function fromBlock(block) {
  if (typeof block === "string") return { kind: "text", text: block };
  switch (block?.type) {
    case "text":
    case "input_text":
    case "output_text":
    case "refusal":
      return { kind: "text", text: asText(block.text ?? block.refusal) };
    case "thinking":
    case "redacted_thinking":
      return { kind: "reasoning", text: asText(block.thinking) };
    case "tool_use":
    case "server_tool_use":
    case "mcp_tool_use":
      return call(block.id, block);
    case "image":
    case "image_url":
    case "input_image":
    case "computer_screenshot":
      return media("Image", block.source ?? block.image_url ?? block);
    case "document":
    case "file":
    case "input_file":
      return media("File", block.source ?? block.file ?? block);
    case "input_audio":
      return media("Audio", block.input_audio);
    default:
      return block?.tool_use_id === undefined
        ? other(block)
        : result(block.tool_use_id, block.content, block.is_error === true);
  }
}

function call(id, { name, arguments: text, input }) {
  return { kind: "call", id: asText(id ?? ""), name: asText(name), input: asText(text ?? input) };
}

function result(id, content, failed = false) {
  return { kind: "result", id: asText(id ?? ""), parts: fromContent(content), failed };
}

function other(value) {
  return { kind: "other", label: asText(value?.type ?? "JSON").slice(0, 80), value };
}

/** Media are described and never loaded: an address in a message may belong to anyone. */
function media(noun, source) {
  const url = asText(source?.url ?? source?.file_url ?? (typeof source === "string" ? source : ""));
  const data = asText(source?.data ?? source?.file_data ?? (url.startsWith("data:") ? url : ""));
  const where = data
    ? `inline, ${count(data.length, "character")}`
    : url || asText(source?.file_id);
  return {
    kind: "media",
    label: dotted(noun, asText(source?.filename ?? ""), where).slice(0, 300),
  };
}
