// Light or dark. The page loads this before it paints, so that it never flashes in the other one.

import { stored } from "./storage.js";

const choice = stored("localStorage", "berth.theme");
export const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const apply = () => document.documentElement.setAttribute("data-theme", choice.get());

export const isDark = () => (choice.get() ? choice.get() === "dark" : systemIsDark.matches);

/** Toggling back to the system's theme follows the system again. */
export function toggleTheme() {
  const wantsDark = !isDark();
  choice.set(wantsDark === systemIsDark.matches ? "" : wantsDark ? "dark" : "light");
  apply();
}

apply();
