// Lists the text of a page that is cut off, or that overlaps other text.
() => {
  const faults = [];
  for (const block of document.querySelectorAll("header, nav, .blocks > *")) {
    if (!block.checkVisibility()) continue;
    const seen = [];
    const texts = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const node = texts.currentNode;
      const parent = node.parentElement;
      if (!node.data.trim() || !parent.checkVisibility({ opacityProperty: true })) continue;
      const said = `${block.id || block.tagName}: "${node.data.trim()}"`;
      const inChart = parent.closest("svg");
      if (inChart && node.data.endsWith("…")) faults.push(`${said} is shortened`);
      const frame = (inChart ?? parent.closest(".scroll") ?? document.documentElement).getBoundingClientRect();
      const range = document.createRange();
      range.selectNode(node);
      for (const box of range.getClientRects()) {
        if (!box.width) continue;
        const right = Math.min(frame.right, innerWidth);
        const sides = [frame.left - box.left, box.right - right, frame.top - box.top, box.bottom - frame.bottom];
        // A large heat map scrolls sideways.
        if (Math.max(...sides) > 1 && !parent.closest(".heat.large .scroll")) faults.push(`${said} is cut off`);
        for (const [other, its] of seen) {
          const across = Math.min(box.right, its.right) - Math.max(box.left, its.left);
          const down = Math.min(box.bottom, its.bottom) - Math.max(box.top, its.top);
          // A line's box is taller than its letters.
          if (other !== node && across > 0.5 && down > 3) faults.push(`${said} overlaps "${other.data.trim()}"`);
        }
        seen.push([node, box]);
      }
    }
  }
  return faults;
}
