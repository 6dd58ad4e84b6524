// On asv's own pages: the link to the overview leads back to the view that the visitor came from.

document.getElementById("to-overview").href = `./#${new URLSearchParams(location.search).get("from") ?? ""}`;
