#!lua flags=allow-oom
-- Adds chunks to an upload, and deducts them from its reservation. ARGV: its key, its TTL, then
-- each chunk's field and value. Returns 0 if the upload has expired or ended.

local upload_key, upload_ttl = ARGV[1], ARGV[2]
if redis.call('EXPIRE', upload_key, upload_ttl) == 0 then return 0 end
for i = 3, #ARGV, 2 do
  if redis.call('HSETNX', upload_key, ARGV[i], ARGV[i + 1]) == 1 then
    redis.call('HINCRBY', KEY.promised, upload_key, -#ARGV[i + 1])
  end
end
return 1
