// Characters that could hide or reorder what stands beside them are spelled out.

const UNSEEN = /(?! )[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** @param {number} code */
const hex = (code) => code.toString(16).toUpperCase().padStart(4, "0");

/** @param {string} character */
const spell = (character) => `<U+${hex(character.codePointAt(0) ?? 0)}>`;

/** @param {string} text */
export const visible = (text) => text.replace(UNSEEN, spell);

/**
 * The same, but it keeps line feeds and tabs.
 * @param {string} text
 */
export const visibleLines = (text) =>
  text.replace(UNSEEN, (found) => (found === "\n" || found === "\t" ? found : spell(found)));

/**
 * JSON that is safe to print in a terminal, and parses to the same value.
 * @param {unknown} value
 */
export const visibleJson = (value) =>
  JSON.stringify(value).replace(UNSEEN, (found) =>
    found
      .split("")
      .map((unit) => `\\u${hex(unit.charCodeAt(0))}`)
      .join(""),
  );
