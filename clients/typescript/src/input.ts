/** A generated type as an argument: its array fields also accept readonly arrays. */
export type Input<Schema> = { [Key in keyof Schema]: ReadonlyIfArray<Schema[Key]> };

type ReadonlyIfArray<Value> = Value extends (infer Item)[] ? readonly Item[] : Value;
