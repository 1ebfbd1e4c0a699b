// Where the user is. It all lives in the fragment, so the server has one page to serve.

export const modelLink = (name, tab = "") => `#/models/${encodeURIComponent(name)}${tab && `/${tab}`}`;

export function currentRoute() {
  const [, name, tab] = location.hash.match(/^#\/models\/([^/]+)(?:\/(try))?$/) ?? [];
  try {
    return { model: name ? decodeURIComponent(name) : null, tab: tab ?? "" };
  } catch {
    return { model: null, tab: "" };
  }
}
