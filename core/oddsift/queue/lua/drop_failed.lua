#!lua flags=allow-oom
-- uses: failures
-- Deletes the failed jobs in ARGV, and returns their ids.

local ids = {}
for _, id in ipairs(ARGV) do
  local key = KEY.job_prefix .. id
  if has_failed(id) then
    clear_failure(id)
    redis.call('DEL', key, key .. KEY.dependents_suffix)
    ids[#ids + 1] = id
  end
end
return ids
