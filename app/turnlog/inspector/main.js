// Shows whatever the address names.

import { address, watchAddress } from "./address.js";
import { openSession } from "./session.js";
import { noteVersion, updateSidebar } from "./sidebar.js";

const firstCommand = `curl ${new URL("v1/sessions/hello/prompt", location.href)} \\
  -H 'Content-Type: application/json' \\
  -d '{"create": {}, "messages": [{"role": "user", "content": "Hello!"}]}'`;
let open = null;

document.querySelector("#first-command").textContent = firstCommand;

watchAddress(() => {
  const { session } = address();
  if (open?.id !== session) {
    open?.close();
    open = session ? openSession(document.querySelector("#session"), session, noteVersion) : null;
  }
  document.title = session ? `${session} · turnlog` : "turnlog";
  document.querySelector("#welcome").hidden = open !== null;
  open?.refresh();
  updateSidebar();
});
