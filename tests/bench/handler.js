// eslint-disable-next-line @typescript-eslint/no-unused-vars -- the usual signature
export default async (request, env, ctx) => {
  const headers = new Headers(request.headers);
  headers.set("x-auth-token", env.SECRET);
  return fetch(request, { headers });
};
