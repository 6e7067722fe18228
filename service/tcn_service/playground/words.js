// Numbers and phrases, as they are read.

export const whole = (number) => number.toLocaleString("en");
export const brief = (number) => String(Number(number.toPrecision(4)));
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
