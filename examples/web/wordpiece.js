// BERT's uncased tokenizer: a word is cut into the longest pieces that the vocabulary has.

const MAX_TOKENS = 256;
const ALONE = /[\p{P}!-\/:-@[-`{-~\p{Ideographic}]/gu; // each of these is a word of its own

function pieces(word, vocabulary) {
  const letters = [...word], ids = [];
  for (let start = 0, end; start < letters.length; start = end) {
    const piece = () => (start ? "##" : "") + letters.slice(start, end).join("");
    for (end = letters.length; end > start && !vocabulary.has(piece()); end--);
    if (end === start || letters.length > 100) return [vocabulary.get("[UNK]")];
    ids.push(vocabulary.get(piece()));
  }
  return ids;
}

/** `vocabulary` is a Map from a piece to its id. */
export function tokenize(text, vocabulary) {
  const plain = text.toLowerCase().normalize("NFD").replace(/[\p{Mn}\p{Cf}]/gu, "");
  const ids = plain.replace(ALONE, " $& ").split(/\s+/).flatMap((word) => pieces(word, vocabulary));
  return [vocabulary.get("[CLS]"), ...ids.slice(0, MAX_TOKENS - 2), vocabulary.get("[SEP]")];
}
