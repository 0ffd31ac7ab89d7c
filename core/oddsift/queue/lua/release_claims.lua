#!lua flags=allow-oom
-- uses: claims
-- Requeues the jobs of a worker's claims, including any claim whose reply was lost.
-- ARGV: its name, the token and cause of its crash (or both empty), then the tokens to keep.

local prefix, crash_token, crash_cause = ARGV[1] .. '-', ARGV[2], ARGV[3]
local is_kept, tokens = {}, {}
for i = 4, #ARGV do is_kept[ARGV[i]] = true end
for _, token in ipairs(redis.call('ZRANGE', KEY.leases, 0, -1)) do
  if has_prefix(token, prefix) and not is_kept[token] then tokens[#tokens + 1] = token end
end
-- Newest first, which restores the jobs' original order.
table.sort(tokens, function(a, b) return a > b end)
for _, token in ipairs(tokens) do requeue_claim(token, token == crash_token and crash_cause) end
