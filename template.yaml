AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Tidemark moves what changed in your databases, files and streams into Parquet and Iceberg tables.

Parameters:
  Name:
    Type: String
    Default: ""
    AllowedPattern: "^([a-z][a-z0-9]{0,29})?$"
    Description: >-
      Starts the names of the bucket and the Glue databases (NAME_curated and so on). If it is empty, one is made
      from the stack's id. It must not change once the stack exists.
  SecretPrefix:
    Type: String
    Default: tidemark/
    AllowedPattern: "^[A-Za-z0-9/_+=.@!-]+$"
    Description: The functions may read the secrets whose names start with this.
  DatabaseUserArns:
    Type: CommaDelimitedList
    Default: ""
    Description: "For `auth: iam` on RDS: the users to log in as, each arn:aws:rds-db:REGION:ACCOUNT:dbuser:RESOURCE_ID/USER."
  RedshiftArns:
    Type: CommaDelimitedList
    Default: ""
    Description: >-
      For `auth: iam` and `strategy: unload` on Redshift: the ARNs of workgroups, or of clusters and their databases
      (arn:aws:redshift:REGION:ACCOUNT:dbname:CLUSTER/DATABASE).
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets from which the sources can be reached. If empty, the functions run outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Security groups for the functions in those subnets.
  MemoryMb:
    Type: Number
    Default: 1769
    MinValue: 512
    MaxValue: 10240
    Description: The memory of the extractor and the zone processor. 1769 gives one whole CPU.
  TimeoutSeconds:
    Type: Number
    Default: 900
    MinValue: 10
    MaxValue: 900
    Description: >-
      The time limit of one invocation. Longer work continues in the next. With MSK it must be at most 840, or the
      default, which then gives the zone processor 840.
  FilesBucket:
    Type: String
    Default: ""
    AllowedPattern: "^([a-z0-9][a-z0-9.-]{2,62})?$"
    Description: >-
      A bucket of yours to load files from, beside the stack's own inbox/. Turn its EventBridge notifications on, or
      its files wait for the sweep.
  KinesisStreamArn:
    Type: String
    Default: ""
    AllowedPattern: "^(arn:[a-z-]+:kinesis:.+)?$"
    Description: A Kinesis stream to load records from, starting at its oldest.
  KafkaClusterArn:
    Type: String
    Default: ""
    AllowedPattern: "^(arn:[a-z-]+:kafka:.+:cluster/.+)?$"
    Description: An MSK cluster to load records from, with IAM authentication or none.
  KafkaTopic:
    Type: String
    Default: tidemark
    Description: The topic to read in that cluster.
  Concurrency:
    Type: Number
    Default: 5
    MinValue: 2
    MaxValue: 1000
    Description: >-
      How many extractors run at once, over all tables and their ranges, and how many zone processors read their queue.
  SparkJob:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: "Creates the Glue Spark job that `engine: glue` needs."
  SparkConnection:
    Type: String
    Default: ""
    Description: The Glue network connection through which that job reaches a source in a VPC.
  Athena:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Creates the workgroup that `athena_above` needs.
  TableBucket:
    Type: String
    Default: ""
    AllowedPattern: "^(new|arn:[a-z-]+:s3tables:[a-z0-9-]+:[0-9]{12}:bucket/[a-z0-9-]+)?$"
    Description: "For `catalog: {s3_tables: ARN}`: the ARN of a table bucket, or `new` to have the stack make one."
  GlueJobArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The Glue jobs of your own that the definition's `jobs` may start.
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: "^(arn:[a-z-]+:kms:.+:key/.+)?$"
    Description: A key of your own for the bucket and the state table. If empty, AWS's keys encrypt them.
  InputKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The KMS keys of your own that encrypt FilesBucket, the Kinesis stream, or the sources' secrets.
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    Description: How long the functions' logs are kept.
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarms' topic.
  RetainedLogAlarmBytes:
    Type: Number
    Default: 5000000000
    MinValue: 1
    Description: "An alarm fires when a source keeps more of its log than this for `strategy: cdc`."
  TableMetrics:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Publishes the metrics for each table too. CloudWatch charges for each of those.

Conditions:
  IsNamed: !Not [!Equals [!Ref Name, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasDatabaseUsers: !Not [!Equals [!Join ["", !Ref DatabaseUserArns], ""]]
  HasRedshift: !Not [!Equals [!Join ["", !Ref RedshiftArns], ""]]
  HasFilesBucket: !Not [!Equals [!Ref FilesBucket, ""]]
  HasKinesis: !Not [!Equals [!Ref KinesisStreamArn, ""]]
  HasKafka: !Not [!Equals [!Ref KafkaClusterArn, ""]]
  HasUsualConcurrency: !Equals [!Ref Concurrency, "5"]
  HasSpark: !Equals [!Ref SparkJob, "true"]
  HasSparkConnection: !Not [!Equals [!Ref SparkConnection, ""]]
  HasAthena: !Equals [!Ref Athena, "true"]
  HasTableBucket: !Not [!Equals [!Ref TableBucket, ""]]
  MakesTableBucket: !Equals [!Ref TableBucket, new]
  HasGlueJobs: !Not [!Equals [!Join ["", !Ref GlueJobArns], ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasInputKeys: !Not [!Equals [!Join ["", !Ref InputKeyArns], ""]]
  ExceedsKafkaTimeout: !And [!Condition HasKafka, !Equals [!Ref TimeoutSeconds, "900"]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]

# Each function sets its own Timeout, because checkov fails on an `!If` that overrides a `!Ref` here.
Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    # One for all four, so that the workspace's dependencies are compiled once.
    CodeUri: ./
    Architectures: [x86_64]
    MemorySize: 256
    Environment:
      Variables:
        TIDEMARK_BUCKET: !Ref LakeBucket
        TIDEMARK_STATE_TABLE: !Ref StateTable
        TIDEMARK_DATABASE_PREFIX: !Ref LakePrefix
        TIDEMARK_EXTRACT_QUEUE: !Ref ExtractQueue
        TIDEMARK_PROCESS_QUEUE: !Ref ProcessQueue
        TIDEMARK_REGISTER_QUEUE: !Ref RegisterQueue
        TIDEMARK_SECRET_PREFIX: !Ref SecretPrefix
        TIDEMARK_SPARK_JOB: !If [HasSpark, !Ref Spark, ""]
        TIDEMARK_ATHENA_WORKGROUP: !If [HasAthena, !Ref Workgroup, ""]
        TIDEMARK_BUCKET_ENCRYPTION: !If [HasKey, "aws:kms", AES256]
        TIDEMARK_TABLE_METRICS: !Ref TableMetrics

Resources:
  # A template has no variables, so the names of these two empty groups stand in. `Ref` gives a name with no call to AWS,
  # where reading a new SSM parameter can fail. The bucket notifies the functions, and they therefore cannot refer to the
  # bucket itself without a cycle.
  LakePrefix:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      LogGroupName: !If
        - IsNamed
        - !Ref Name
        - !Join ["", [tidemark, !Select [0, !Split ["-", !Select [2, !Split ["/", !Ref AWS::StackId]]]]]]
  LakeBucket:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      LogGroupName: !Sub ${LakePrefix}-${AWS::AccountId}-${AWS::Region}

  # The data. It outlives the stack.

  Bucket:
    Type: AWS::S3::Bucket
    # S3 tries the queue as the notification is set.
    DependsOn: FilesQueuePolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${LakePrefix}-${AWS::AccountId}-${AWS::Region}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: !If [HasKey, true, false]
            ServerSideEncryptionByDefault:
              SSEAlgorithm: !If [HasKey, "aws:kms", AES256]
              KMSMasterKeyID: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Id: AbandonedUploads
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}
          - {Id: Scratch, Status: Enabled, Prefix: scratch/, ExpirationInDays: 7}
      NotificationConfiguration:
        QueueConfigurations:
          - Event: s3:ObjectCreated:*
            Queue: !GetAtt FilesQueue.Arn
            Filter: {S3Key: {Rules: [{Name: prefix, Value: inbox/}]}}
  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}}
  StateTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
  SourceDatabase:
    Type: AWS::Glue::Database
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        Name: !Sub ${LakePrefix}_source
        Description: The schemas of Tidemark's sources
  RawDatabase:
    Type: AWS::Glue::Database
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        Name: !Sub ${LakePrefix}_raw
        Description: Every change that Tidemark extracted, in Parquet, partitioned by batch
  CuratedDatabase:
    Type: AWS::Glue::Database
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        Name: !Sub ${LakePrefix}_curated
        Description: Iceberg tables that Tidemark keeps current
  NewTableBucket:
    Type: AWS::S3Tables::TableBucket
    Condition: MakesTableBucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableBucketName: !Sub ${LakePrefix}-tables

  # The queues

  ExtractQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !Ref TimeoutSeconds
      RedrivePolicy: {deadLetterTargetArn: !GetAtt ExtractDeadLetters.Arn, maxReceiveCount: 5}
  ProcessQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !Ref TimeoutSeconds
      RedrivePolicy: {deadLetterTargetArn: !GetAtt ProcessDeadLetters.Arn, maxReceiveCount: 5}
  RegisterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !Ref TimeoutSeconds
      RedrivePolicy: {deadLetterTargetArn: !GetAtt RegisterDeadLetters.Arn, maxReceiveCount: 5}
  # Notifications of dropped files pass through a queue, so that many files make one batch.
  FilesQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !Ref TimeoutSeconds
      RedrivePolicy: {deadLetterTargetArn: !GetAtt ProcessDeadLetters.Arn, maxReceiveCount: 5}
  FilesQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref FilesQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt FilesQueue.Arn
            Condition: {Bool: {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}}
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt FilesQueue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${LakeBucket}"}
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
          - !If
            - HasFilesBucket
            - Effect: Allow
              Principal: {Service: events.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt FilesQueue.Arn
              Condition:
                ArnEquals: {"aws:SourceArn": !GetAtt FilesRule.Arn}
            - !Ref AWS::NoValue
  FilesRule:
    Type: AWS::Events::Rule
    Condition: HasFilesBucket
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail: {bucket: {name: [!Ref FilesBucket]}}
      Targets: [{Id: Files, Arn: !GetAtt FilesQueue.Arn}]
  ExtractDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600}
  ProcessDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600}
  RegisterDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600}
  # For ticks and S3 notifications, which do not come through a queue.
  EventDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600}
  # A queue has one policy, so those that other services send to have their own.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - !Ref ProcessQueue
        - !Ref RegisterQueue
        - !Ref ExtractDeadLetters
        - !Ref ProcessDeadLetters
        - !Ref RegisterDeadLetters
        - !Ref EventDeadLetters
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:*
            Condition: {Bool: {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}}
  ExtractQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref ExtractQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt ExtractQueue.Arn
            Condition: {Bool: {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}}
          - !If
            - HasSpark
            - Effect: Allow
              Principal: {Service: events.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt ExtractQueue.Arn
              Condition:
                ArnEquals: {"aws:SourceArn": !GetAtt SparkRule.Arn}
            - !Ref AWS::NoValue

  # The functions

  Scheduler:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: scheduler}
    Properties:
      Description: Queues the tables that are due, and sweeps up what a lost event left undone
      Role: !GetAtt SchedulerRole.Arn
      Timeout: !Ref TimeoutSeconds
      LoggingConfig: {LogGroup: !Ref Logs}
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt EventDeadLetters.Arn}
      Events:
        Tick:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: rate(1 minute)
            Input: "{}"
            # The default name would collide with a second stack's.
            OmitName: true
  Extractor:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: extractor}
    Properties:
      Description: Reads a table's changes and commits them as a batch
      Role: !GetAtt ExtractorRole.Arn
      Timeout: !Ref TimeoutSeconds
      LoggingConfig: {LogGroup: !Ref Logs}
      MemorySize: !Ref MemoryMb
      # A long load queues its own next step. The chain has a cap of its own.
      RecursiveLoop: Allow
      VpcConfig: !If [InVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Events:
        Tasks:
          Type: SQS
          Properties:
            Queue: !GetAtt ExtractQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            # A parameter's value is text, which CloudFormation takes for a number here and the emulator does not.
            ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 5, !Ref Concurrency]}
  ZoneProcessor:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: zone-processor}
    Properties:
      Description: Turns files and records into batches, and applies batches to the curated Iceberg tables
      Role: !GetAtt ZoneProcessorRole.Arn
      # A mapping from MSK allows at most 14 minutes.
      Timeout: !If [ExceedsKafkaTimeout, 840, !Ref TimeoutSeconds]
      LoggingConfig: {LogGroup: !Ref Logs}
      MemorySize: !Ref MemoryMb
      RecursiveLoop: Allow
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt EventDeadLetters.Arn}
      Events:
        Manifests:
          Type: S3
          Properties:
            Bucket: !Ref Bucket
            Events: s3:ObjectCreated:*
            Filter: {S3Key: {Rules: [{Name: prefix, Value: manifests/}]}}
        Tasks:
          Type: SQS
          Properties:
            Queue: !GetAtt ProcessQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 5, !Ref Concurrency]}
        Files:
          Type: SQS
          Properties:
            Queue: !GetAtt FilesQueue.Arn
            BatchSize: 2000
            MaximumBatchingWindowInSeconds: 5
            FunctionResponseTypes: [ReportBatchItemFailures]
            # A table takes one run at a time, so more would only wait.
            ScalingConfig: {MaximumConcurrency: 2}
  # A failed invocation is tried until its records expire, since passing over them would lose rows.
  KinesisRecords:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasKinesis
    Properties:
      FunctionName: !Ref ZoneProcessor
      EventSourceArn: !Ref KinesisStreamArn
      StartingPosition: TRIM_HORIZON
      BatchSize: 10000
      MaximumBatchingWindowInSeconds: 30
  KafkaRecords:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasKafka
    Properties:
      FunctionName: !Ref ZoneProcessor
      EventSourceArn: !Ref KafkaClusterArn
      Topics: [!Ref KafkaTopic]
      StartingPosition: TRIM_HORIZON
      BatchSize: 10000
      MaximumBatchingWindowInSeconds: 30
  Catalog:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: catalog}
    Properties:
      Description: Keeps the Glue tables of the sources and the raw zone current
      Role: !GetAtt CatalogRole.Arn
      Timeout: !Ref TimeoutSeconds
      LoggingConfig: {LogGroup: !Ref Logs}
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt EventDeadLetters.Arn}
      VpcConfig: !If [InVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Events:
        Definition:
          Type: S3
          Properties:
            Bucket: !Ref Bucket
            Events: s3:ObjectCreated:*
            Filter: {S3Key: {Rules: [{Name: prefix, Value: config/}]}}
        Tasks:
          Type: SQS
          Properties:
            Queue: !GetAtt RegisterQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  # The engines for what outgrows a function

  Spark:
    Type: AWS::Glue::Job
    Condition: HasSpark
    Properties:
      Name: !Sub ${LakePrefix}-extract
      Description: "Reads the bulk of a table that has `engine: glue`"
      Role: !GetAtt SparkRole.Arn
      GlueVersion: "5.1"
      # The extractor puts infra/spark_extract.py here before each start, so that the two are of one release.
      Command: {Name: glueetl, PythonVersion: "3", ScriptLocation: !Sub "s3://${LakeBucket}/scratch/spark_extract.py"}
      WorkerType: G.1X
      NumberOfWorkers: 5
      MaxRetries: 0
      Timeout: 480
      ExecutionProperty: {MaxConcurrentRuns: !Ref Concurrency}
      Connections: !If [HasSparkConnection, {Connections: [!Ref SparkConnection]}, !Ref AWS::NoValue]
  SparkRule:
    Type: AWS::Events::Rule
    Condition: HasSpark
    Properties:
      EventPattern:
        source: [aws.glue]
        detail-type: [Glue Job State Change]
        detail: {jobName: [!Ref Spark]}
      Targets: [{Id: Extract, Arn: !GetAtt ExtractQueue.Arn}]
  Workgroup:
    Type: AWS::Athena::WorkGroup
    Condition: HasAthena
    Properties:
      Name: !Sub ${LakePrefix}-merge
      RecursiveDeleteOption: true
      WorkGroupConfiguration:
        EnforceWorkGroupConfiguration: true
        EngineVersion: {SelectedEngineVersion: Athena engine version 3}
        ResultConfiguration: {OutputLocation: !Sub "s3://${LakeBucket}/scratch/athena/"}

  # The alarms. docs/runbooks.md says what to do about each.

  Alarms:
    Type: AWS::SNS::Topic
    Properties:
      Subscription: !If [HasAlarmEmail, [{Protocol: email, Endpoint: !Ref AlarmEmail}], !Ref AWS::NoValue]
  FailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A run failed, or refused a file. `tidemark status` gives the cause and the remedy.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: Failures
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  StaleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A table has missed its own schedule twice. `tidemark status` names it.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: StaleTables
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  EmptyRunAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A table that had rows in each of its last ten runs had none. Check what writes to it.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: UnexpectedEmptyRuns
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  DriftAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A curated table differs from its source. `tidemark status` names it.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: DriftFound
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  UnmatchedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A stream's records belong to no table. Check each `stream`, `match` and `table`.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: RecordsUnmatched
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  RejectedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A stream's records were refused. See `tidemark quarantine list`.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: RecordsRejected
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  WaitingRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A stream's table has stopped, and its records wait. `tidemark status` gives the remedy.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: RecordsWaiting
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  RetainedLogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A source keeps much of its log for Tidemark, and its disk may fill. See `tidemark status`.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: RetainedLogBytes
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref RetainedLogAlarmBytes
      TreatMissingData: ignore
  QuietSchedulerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The scheduler has not completed a tick for ten minutes, so nothing is loaded on schedule.
      AlarmActions: [!Ref Alarms]
      Namespace: Tidemark
      MetricName: SchedulerTicks
      Dimensions: [{Name: Lake, Value: !Ref LakeBucket}]
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
  ExtractDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function gave up on some work. See `tidemark dead-letters list`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt ExtractDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  ProcessDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function gave up on some work. See `tidemark dead-letters list`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt ProcessDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  RegisterDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function gave up on some work. See `tidemark dead-letters list`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt RegisterDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  EventDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function gave up on some work. See `tidemark dead-letters list`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt EventDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  SchedulerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function crashed, ran out of time or memory, or failed an event. See its log.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Scheduler}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  ExtractorErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function crashed, ran out of time or memory, or failed an event. See its log.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Extractor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  ZoneProcessorErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function crashed, ran out of time or memory, or failed an event. See its log.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref ZoneProcessor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  CatalogErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function crashed, ran out of time or memory, or failed an event. See its log.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Catalog}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  SchedulerThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda has been refusing invocations for a quarter of an hour. Raise the account's quota.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Scheduler}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  ExtractorThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda has been refusing invocations for a quarter of an hour. Raise the account's quota.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Extractor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  ZoneProcessorThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda has been refusing invocations for a quarter of an hour. Raise the account's quota.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref ZoneProcessor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  CatalogThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda has been refusing invocations for a quarter of an hour. Raise the account's quota.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Catalog}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  KinesisLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasKinesis
    Properties:
      AlarmDescription: The stream's records are read over an hour late, and are lost once they expire.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref ZoneProcessor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600000
      TreatMissingData: notBreaching
  KafkaLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasKafka
    Properties:
      AlarmDescription: The topic has been far ahead of its reader for half an hour, and its records are lost once they expire.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: OffsetLag
      Dimensions: [{Name: FunctionName, Value: !Ref ZoneProcessor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 6
      ComparisonOperator: GreaterThanThreshold
      Threshold: 100000
      TreatMissingData: notBreaching
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Ref Bucket
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "properties": {"title": "Rows", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Tidemark", "RowsExtracted", "Lake", "${Bucket}"],
            ["Tidemark", "DuplicatesDropped", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Bytes", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Tidemark", "BytesWritten", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Longest run", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["Tidemark", "RunSeconds", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Freshness", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["Tidemark", "LagSeconds", "Lake", "${Bucket}"],
            ["Tidemark", "BookmarkAgeSeconds", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Trouble", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Tidemark", "Failures", "Lake", "${Bucket}"],
            ["Tidemark", "UnexpectedEmptyRuns", "Lake", "${Bucket}"],
            ["Tidemark", "RowsRejected", "Lake", "${Bucket}"],
            ["Tidemark", "RecordsRejected", "Lake", "${Bucket}"],
            ["Tidemark", "RecordsUnmatched", "Lake", "${Bucket}"],
            ["Tidemark", "RecordsWaiting", "Lake", "${Bucket}"],
            ["Tidemark", "DriftFound", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Stale tables", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["Tidemark", "StaleTables", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Log kept by the sources", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["Tidemark", "RetainedLogBytes", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Ticks", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Tidemark", "SchedulerTicks", "Lake", "${Bucket}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Dead letters", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${ExtractDeadLetters.QueueName}"],
            ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${ProcessDeadLetters.QueueName}"],
            ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${RegisterDeadLetters.QueueName}"],
            ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${EventDeadLetters.QueueName}"]]}}
        ]}

  # The roles. Each may list the bucket, because S3 otherwise answers "forbidden" for a key that is merely absent.

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: Scheduler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasKey
                - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:PutItem", "dynamodb:Query"]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/config/*
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/selftest/*
              - Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt ExtractQueue.Arn
                  - !GetAtt ProcessQueue.Arn
                  - !GetAtt RegisterQueue.Arn
                  - !GetAtt EventDeadLetters.Arn
              - !If
                - HasGlueJobs
                - Effect: Allow
                  Action: ["glue:GetJob", "glue:GetJobRuns", "glue:StartJobRun"]
                  Resource: !Ref GlueJobArns
                - !Ref AWS::NoValue
  ExtractorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: !If
        - InVpc
        - - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: Extractor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasKey
                - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue
              - !If
                - HasInputKeys
                - {Effect: Allow, Action: "kms:Decrypt", Resource: !Ref InputKeyArns}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:PutItem", "dynamodb:Query"]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/config/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/curated/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/erased/*
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject"]
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/manifests/*
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/raw/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/digests/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/config/tables/*
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
              - Effect: Allow
                Action: glue:GetTable
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${CuratedDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${CuratedDatabase}/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}*
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt ExtractQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt ExtractQueue.Arn
              - !If
                - HasTableBucket
                - Effect: Allow
                  Action:
                    - s3tables:GetTableBucket
                    - s3tables:GetTableMetadataLocation
                    - s3tables:GetTableData
                  Resource:
                    - !If [MakesTableBucket, !GetAtt NewTableBucket.TableBucketARN, !Ref TableBucket]
                    - !Sub
                      - ${Arn}/table/*
                      - Arn: !If [MakesTableBucket, !GetAtt NewTableBucket.TableBucketARN, !Ref TableBucket]
                - !Ref AWS::NoValue
              - !If
                - HasSpark
                - Effect: Allow
                  Action: ["glue:GetJobRun", "glue:GetJobRuns", "glue:StartJobRun"]
                  Resource: !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:job/${Spark}
                - !Ref AWS::NoValue
              - !If
                - HasDatabaseUsers
                - {Effect: Allow, Action: "rds-db:connect", Resource: !Ref DatabaseUserArns}
                - !Ref AWS::NoValue
              - !If
                - HasRedshift
                - Effect: Allow
                  Action:
                    - redshift:GetClusterCredentialsWithIAM
                    - redshift-serverless:GetCredentials
                    - redshift-data:ExecuteStatement
                  Resource: !Ref RedshiftArns
                - !Ref AWS::NoValue
              # A statement has no ARN. The condition keeps this to the role's own.
              - !If
                - HasRedshift
                - Effect: Allow
                  Action: redshift-data:DescribeStatement
                  Resource: "*"
                  Condition:
                    StringEquals: {"redshift-data:statement-owner-iam-userid": "${aws:userid}"}
                - !Ref AWS::NoValue
  ZoneProcessorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: !If
        - HasKafka
        - - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaMSKExecutionRole
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: ZoneProcessor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasKey
                - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue
              - !If
                - HasInputKeys
                - {Effect: Allow, Action: "kms:Decrypt", Resource: !Ref InputKeyArns}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:PutItem", "dynamodb:DeleteItem"]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/config/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/inbox/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/erased/*
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/manifests/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/raw/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/digests/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/quarantine/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/backlog/*
                  - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/curated/*
              - Effect: Allow
                Action: ["glue:GetTable", "glue:CreateTable", "glue:UpdateTable"]
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${CuratedDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${CuratedDatabase}/*
              - Effect: Allow
                Action: glue:DeletePartition
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${RawDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${RawDatabase}/*
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
              # For the key of a mask.
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}*
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: [!GetAtt ProcessQueue.Arn, !GetAtt FilesQueue.Arn]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt ProcessQueue.Arn
                  - !GetAtt RegisterQueue.Arn
                  - !GetAtt EventDeadLetters.Arn
              # Athena acts with its caller's permissions.
              - !If
                - HasTableBucket
                - Effect: Allow
                  Action:
                    - s3tables:GetTableBucket
                    - s3tables:GetNamespace
                    - s3tables:CreateNamespace
                    - s3tables:CreateTable
                    - s3tables:GetTableMetadataLocation
                    - s3tables:UpdateTableMetadataLocation
                    - s3tables:GetTableData
                    - s3tables:PutTableData
                  Resource:
                    - !If [MakesTableBucket, !GetAtt NewTableBucket.TableBucketARN, !Ref TableBucket]
                    - !Sub
                      - ${Arn}/table/*
                      - Arn: !If [MakesTableBucket, !GetAtt NewTableBucket.TableBucketARN, !Ref TableBucket]
                - !Ref AWS::NoValue
              - !If
                - HasAthena
                - Effect: Allow
                  Action: ["athena:GetQueryExecution", "athena:GetWorkGroup", "athena:StartQueryExecution"]
                  Resource: !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/${Workgroup}
                - !Ref AWS::NoValue
              - !If
                - HasAthena
                - Effect: Allow
                  Action: ["glue:DeleteTable", "glue:GetDatabase"]
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${CuratedDatabase}
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${CuratedDatabase}/_tm_merge_*
                - !Ref AWS::NoValue
              - !If
                - HasAthena
                - Effect: Allow
                  Action: ["s3:AbortMultipartUpload", "s3:GetBucketLocation", "s3:ListMultipartUploadParts"]
                  Resource:
                    - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
                    - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/curated/*
                    - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/*
                - !Ref AWS::NoValue
              - !If
                - HasFilesBucket
                - Effect: Allow
                  Action: ["s3:ListBucket", "s3:GetObject"]
                  Resource:
                    - !Sub arn:${AWS::Partition}:s3:::${FilesBucket}
                    - !Sub arn:${AWS::Partition}:s3:::${FilesBucket}/*
                - !Ref AWS::NoValue
              - !If
                - HasKinesis
                - Effect: Allow
                  Action:
                    - kinesis:DescribeStream
                    - kinesis:DescribeStreamSummary
                    - kinesis:GetRecords
                    - kinesis:GetShardIterator
                    - kinesis:ListShards
                  Resource: !Ref KinesisStreamArn
                - !Ref AWS::NoValue
              - !If
                - HasKafka
                - Effect: Allow
                  Action:
                    - kafka-cluster:Connect
                    - kafka-cluster:DescribeClusterDynamicConfiguration
                    - kafka-cluster:DescribeGroup
                    - kafka-cluster:AlterGroup
                    - kafka-cluster:DescribeTopic
                    - kafka-cluster:ReadData
                  Resource:
                    - !Ref KafkaClusterArn
                    - !Sub
                      - ${Topics}/${KafkaTopic}
                      - Topics: !Join [":topic/", !Split [":cluster/", !Ref KafkaClusterArn]]
                    - !Sub
                      - ${Groups}/*
                      - Groups: !Join [":group/", !Split [":cluster/", !Ref KafkaClusterArn]]
                - !Ref AWS::NoValue
  CatalogRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: !If
        - InVpc
        - - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: Catalog
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasKey
                - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue
              - !If
                - HasInputKeys
                - {Effect: Allow, Action: "kms:Decrypt", Resource: !Ref InputKeyArns}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:PutItem"]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/config/*
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/selftest/*
              - Effect: Allow
                Action: ["glue:GetTable", "glue:CreateTable", "glue:UpdateTable", "glue:BatchCreatePartition"]
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${SourceDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${SourceDatabase}/*
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${RawDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${RawDatabase}/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}*
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt RegisterQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt EventDeadLetters.Arn
              - !If
                - HasDatabaseUsers
                - {Effect: Allow, Action: "rds-db:connect", Resource: !Ref DatabaseUserArns}
                - !Ref AWS::NoValue
              - !If
                - HasRedshift
                - Effect: Allow
                  Action:
                    - redshift:GetClusterCredentialsWithIAM
                    - redshift-serverless:GetCredentials
                  Resource: !Ref RedshiftArns
                - !Ref AWS::NoValue
  SparkRole:
    Type: AWS::IAM::Role
    Condition: HasSpark
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: glue.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: Spark
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogGroup", "logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws-glue/*
              - !If
                - HasKey
                - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue
              - !If
                - HasInputKeys
                - {Effect: Allow, Action: "kms:Decrypt", Resource: !Ref InputKeyArns}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject"]
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/scratch/*
              - Effect: Allow
                Action: ["s3:PutObject", "s3:DeleteObject"]
                Resource: !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/raw/*-ahead/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}*
              - !If
                - HasSparkConnection
                - Effect: Allow
                  Action: glue:GetConnection
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:connection/${SparkConnection}
                - !Ref AWS::NoValue
              # Glue makes the job's network interfaces with this role, before they have an ARN.
              - !If
                - HasSparkConnection
                - Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeRouteTables
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeSubnets
                    - ec2:DescribeVpcAttribute
                    - ec2:DescribeVpcEndpoints
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - HasSparkConnection
                - Effect: Allow
                  Action: ["ec2:CreateTags", "ec2:DeleteTags"]
                  Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  Condition:
                    ForAllValues:StringEquals: {"aws:TagKeys": [aws-glue-service-resource]}
                - !Ref AWS::NoValue

# `tidemark --stack NAME` finds the stack's parts through these.
Outputs:
  Bucket: {Value: !Ref Bucket}
  StateTable: {Value: !Ref StateTable}
  DatabasePrefix: {Value: !Ref LakePrefix}
  CuratedDatabase: {Value: !Ref CuratedDatabase}
  ExtractQueue: {Value: !Ref ExtractQueue}
  ProcessQueue: {Value: !Ref ProcessQueue}
  RegisterQueue: {Value: !Ref RegisterQueue}
  FilesQueue: {Value: !Ref FilesQueue}
  ZoneProcessor: {Value: !Ref ZoneProcessor}
  SecretPrefix: {Value: !Ref SecretPrefix}
  Scheduler: {Value: !Ref Scheduler}
  Logs: {Value: !Ref Logs}
  Alarms: {Value: !Ref Alarms}
  ExtractDeadLetters: {Value: !Ref ExtractDeadLetters}
  ProcessDeadLetters: {Value: !Ref ProcessDeadLetters}
  RegisterDeadLetters: {Value: !Ref RegisterDeadLetters}
  EventDeadLetters: {Value: !Ref EventDeadLetters}
  SparkJob: {Condition: HasSpark, Value: !Ref Spark}
  AthenaWorkgroup: {Condition: HasAthena, Value: !Ref Workgroup}
  TableBucketArn:
    Condition: HasTableBucket
    Value: !If [MakesTableBucket, !GetAtt NewTableBucket.TableBucketARN, !Ref TableBucket]
  Streams: {Value: !Sub "${KinesisStreamArn},${KafkaClusterArn}"}
  BucketEncryption: {Value: !If [HasKey, "aws:kms", AES256]}
  SchedulerRole: {Value: !Ref SchedulerRole}
  ExtractorRole: {Value: !Ref ExtractorRole}
  ZoneProcessorRole: {Value: !Ref ZoneProcessorRole}
  CatalogRole: {Value: !Ref CatalogRole}
