// Escapes characters that could hide or reorder the text around them.

const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** @param {number} code */
const hex = (code) => code.toString(16).toUpperCase().padStart(4, "0");

/** @param {string} character */
const escapeCharacter = (character) => `<U+${hex(character.codePointAt(0) ?? 0)}>`;

/** @param {string} text */
export const visible = (text) => text.replace(INVISIBLE, escapeCharacter);

/**
 * Like `visible`, but keeps line feeds and tabs.
 * @param {string} text
 */
export const visibleLines = (text) =>
  text.replace(INVISIBLE, (found) =>
    found === "\n" || found === "\t" ? found : escapeCharacter(found),
  );

/**
 * JSON that is safe to print in a terminal, and parses to the same value.
 * @param {unknown} value
 */
export const visibleJson = (value) =>
  JSON.stringify(value).replace(INVISIBLE, (found) =>
    found
      .split("")
      .map((unit) => `\\u${hex(unit.charCodeAt(0))}`)
      .join(""),
  );
