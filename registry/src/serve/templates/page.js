// Gives each command a Copy button.
for (const command of document.querySelectorAll("pre")) {
  const box = document.createElement("div");
  const button = document.createElement("button");
  box.className = "command";
  button.type = "button";
  button.textContent = "Copy";
  button.addEventListener("click", () => {
    // navigator.clipboard is missing on a page without TLS.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  command.replaceWith(box);
  box.append(command, button);
}

// After Back, the form must show the machine that the verdict is for.
addEventListener("pageshow", () => document.querySelector(".picker")?.reset());
