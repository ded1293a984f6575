(() => {
  const graph = document.currentScript.closest(".flame");
  const frames = [...graph.querySelectorAll(".frames > svg")];
  const span = (frame) => [Number(frame.dataset.start), Number(frame.dataset.ns)];

  function zoom(target) {
    const [from, whole] = span(target);
    for (const frame of frames) {
      const [start, ns] = span(frame);
      const left = Math.max(start, from);
      const width = (100 * (Math.min(start + ns, from + whole) - left)) / whole;
      frame.classList.toggle("outside", width <= 0);
      frame.classList.toggle("above", ns > whole);
      frame.classList.toggle("narrow", width < 2);
      frame.setAttribute("x", `${(100 * (left - from)) / whole}%`);
      frame.setAttribute("width", `${Math.max(width, 0)}%`);
    }
  }

  graph.addEventListener("click", (event) => {
    const clicked = event.target.closest("[data-ns], [data-frame]");
    if (clicked) zoom(frames[clicked.dataset.frame] ?? clicked);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && frames.length) zoom(frames[0]);
  });
})();
