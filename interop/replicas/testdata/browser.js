// A person at Chromium. Each line of input is a link to open in a new profile, and what to
// answer the forms on the way with. Each line of output is the heading of the last page.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.argv[2] });
for await (const line of createInterface({ input: process.stdin })) {
  const { link, token, logins } = JSON.parse(line);
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  await page.route("https://**", (route) => route.abort()); // the issuer's pages name a web font
  await page.goto(link);
  for (;;) {
    const heading = await page.locator("h1").innerText();
    if (heading === "Who are you?") {
      await page.fill("[name=token]", token);
    } else if (heading === "Sign-in") {
      await page.fill("[name=login]", logins.shift());
      await page.fill("[name=password]", "made-up");
    } else if (heading !== "Authorize") {
      console.log(heading);
      break;
    }
    await Promise.all([page.waitForEvent("load"), page.click("button")]);
  }
  await page.close();
}
await browser.close();
