#!lua flags=no-writes
-- uses: failures
-- Returns {id, failure time, whether its content is stored, cause} for each failed job in ARGV.

local failures = {}
for _, id in ipairs(ARGV) do
  if has_failed(id) then
    local ended_at, is_emptied =
      unpack(redis.call('HMGET', KEY.job_prefix .. id, 'ended_at', 'emptied'))
    local _, cause = get_latest_result(id)
    failures[#failures + 1] = {id, ended_at or '', is_emptied and 0 or 1, cause}
  end
end
return failures
