# The findings that are accepted, each with its reason.
framework: [cloudformation]
file: [template.yaml, infra/network.yaml, infra/operator.yaml]
skip-download: true
quiet: true
skip-check:
  - CKV_AWS_18  # Bucket access logs: they need a second bucket and a policy of the account's own. CloudTrail can do it.
  - CKV_AWS_19  # Bucket encryption: it is on, under a condition that checkov cannot evaluate.
  - CKV_AWS_21  # Bucket versioning: old versions would keep erased keys and expired batches.
  - CKV_AWS_26  # Topic encryption: CloudWatch cannot publish under AWS's key for SNS, and alarms hold no data.
  - CKV_AWS_27  # Queue encryption: it is on, with SQS's own keys. Messages hold only the names of tables and objects.
  - CKV_AWS_115  # Reserved concurrency: it fails to deploy in a new account. The queues' mappings set the limits.
  - CKV_AWS_116  # A dead-letter queue on the extractor: it is fed only by a queue, which has one.
  - CKV_AWS_117  # Functions in a VPC: the two that reach sources can be. The others call only AWS.
  - CKV_AWS_119  # A customer key for DynamoDB: KmsKeyArn gives one.
  - CKV_AWS_158  # A customer key for logs: they hold no secrets and no values from rows.
  - CKV_AWS_173  # A customer key for variables: they hold only the names of the stack's parts.
  - CKV_AWS_195  # A Glue security configuration: the job writes only to the bucket, which encrypts by itself.
