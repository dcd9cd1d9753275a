-- Claim each key's head, and report the heads that were taken. For a new key this is one command.
-- KEYS[2..] are the heads. A claim is 28 bytes: the epoch's stamp, then the record's row.
local claims, spans = ARGV[4], ARGV[5] -- a restore ends its arguments with empty spans

local refusal = accept_batch(spans)
if refusal then return refusal end

local keys, stamp = KEYS, sub(claims, 1, 4)
local indexes, heads, count = {}, {}, 0
for i = 2, #keys do
  local key, claim = keys[i], sub(claims, 28 * i - 55, 28 * i - 28)
  local head
  if expiry then
    head = call('SET', key, claim, 'NX', 'GET', 'PXAT', expiry)
  else
    head = call('SET', key, claim, 'NX', 'GET')
  end
  if head then
    if sub(head, 1, 4) ~= stamp then -- rule *stamp*: the restore did not load it, so it was never committed
      put(key, claim)
    else
      renew(key) -- rule *touch*: a batch that is judged again must meet the same claims
      count = count + 1
      indexes[count], heads[count] = i - 2, sub(head, 5)
    end
  end
end
return {now, indexes, heads}
